"""Snapshots of a git work tree, kept as commits under `refs/loopguard/RUN/NAME`.

Invariants:
- The user's HEAD, branches, index and stash are never written.
- A restore replaces or deletes only what a snapshot holds, and replaces each file in one step.
  So a kill at any moment loses nothing.
- A snapshot holds each file's exact bytes. Only Git LFS files are stored as git stores them.
- A snapshot lists the paths that it left out. Restoring it never deletes those, even if the
  ignore rules have changed since.
"""

import contextlib
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from loopguard.runner.git import Git, GitError

REFS = "refs/loopguard"
_SCRATCH_PREFIX = "loopguard-scratch-"
_SUBMODULE_MODE = "160000"
_MAX_UNTRACKED_BYTES = 100 * 2**20
# The only settings of the user's that apply in our git directory. So no hook or filter runs there.
_SETTINGS_KEPT = (
    r"^(core\.(excludesfile|filemode|symlinks|ignorecase|precomposeunicode|sharedrepository"
    r"|trustctime|checkstat)|filter\.lfs\..*)$"
)
_CONVERSIONS = ("text", "eol", "crlf", "ident", "working-tree-encoding", "filter")
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "LoopGuard"), ("EMAIL", "loopguard@localhost"))
}


def before(number: int) -> str:
    """Return the name of the snapshot that an attempt started from."""
    return f"{number}-before"


def as_left(number: int | str) -> str:
    """Return the name of the snapshot of what the agent left, before anything was undone."""
    return f"{number}-as-left"


class FileChange(NamedTuple):
    status: str  # A added, D deleted, M modified, T changed type
    path: str  # from the top of the work tree


class Repository:
    """The git repository around the current folder, and the snapshots that it holds."""

    def __init__(self) -> None:
        """Raises `GitError` outside a work tree, or in a folder that git ignores."""
        here = Git(Path.cwd())
        self.top = Path(here.line("rev-parse", "--show-toplevel"))
        self.prefix = here.line("rev-parse", "--show-prefix")  # of the current folder
        self.git_dir = Path(here.line("rev-parse", "--absolute-git-dir"))
        self.common_dir = Path(here.line("rev-parse", "--git-common-dir")).resolve()
        self.git = Git(self.top)
        if self.prefix and self.git.fields(
            "check-ignore", "-z", "--stdin", stdin=[f"./{self.prefix[:-1]}"], ok=(0, 1)
        ):
            raise GitError("git ignores this folder")

    def snapshots(self, run_id: str) -> dict[str, str]:
        """Return a run's snapshots: the commit for each name."""
        listed = self.git.line(
            "for-each-ref", "--format=%(refname:lstrip=3) %(objectname)", f"{REFS}/{run_id}/"
        )
        return dict(line.split() for line in listed.splitlines())

    def newest_times(self) -> dict[str, float]:
        """Return the time of each run's newest snapshot."""
        layout = "--format=%(refname:lstrip=2) %(committerdate:unix)"
        listed = self.git.line("for-each-ref", "--sort=committerdate", layout, f"{REFS}/")
        rows = map(str.split, listed.splitlines())
        return {ref.partition("/")[0]: float(time) for ref, time in rows}

    def name(self, run_id: str, name: str, commit: str) -> None:
        """Keep a commit as a snapshot. The caller holds the run's lock."""
        ref = f"{REFS}/{run_id}/{name}"
        (self.common_dir / f"{ref}.lock").unlink(missing_ok=True)  # left by a killed git
        self.git.run("-c", f"core.hooksPath={os.devnull}", "update-ref", ref, commit)

    def delete(self, run_id: str) -> int:
        """Delete a run's snapshots, and return how many there were."""
        commands = [f"delete {REFS}/{run_id}/{name}\n" for name in self.snapshots(run_id)]
        self.git.run("update-ref", "--stdin", stdin="".join(commands).encode())
        return len(commands)

    def parent(self, commit: str) -> str:
        return self.git.line("rev-parse", f"{commit}^@")

    def changes(self, old: str, new: str) -> list[FileChange]:
        fields = self._diff_fields("--name-status", old, new)
        return list(map(FileChange, fields[::2], fields[1::2]))

    def line_counts(self, old: str, new: str) -> tuple[int, int]:
        """Return the number of lines added and removed. Binary files count as none."""
        rows = [row.split("\t") for row in self._diff_fields("--numstat", old, new)]
        counts = [(int(added), int(removed)) for added, removed, *_ in rows if added != "-"]
        return sum(added for added, _ in counts), sum(removed for _, removed in counts)

    def _diff_fields(self, form: str, old: str, new: str) -> list[str]:
        return self.git.fields("diff-tree", "-r", "-z", "--no-renames", form, old, new)

    def patch(self, old: str, new: str, *options: str) -> bytes:
        return self.git.run("diff-tree", "-r", "--patch", *options, old, new)

    def files(self, commit: str) -> list[str]:
        return self.git.fields("ls-tree", "-r", "-z", "--name-only", commit)

    def read(self, commit: str, path: str) -> bytes:
        """Return a file's content in a snapshot, or nothing if it is not there."""
        return self.git.run("cat-file", "blob", f"{commit}:{path}", ok=(0, 128))

    def left_out(self, commit: str) -> set[str]:
        """Return the paths that existed when a snapshot was taken, and are not in it."""
        return set(json.loads(self.git.run("cat-file", "commit", commit).splitlines()[-1]))


class WorkTree:
    """Takes and restores snapshots. Use as a context manager.

    It works in a temporary git directory that shares only the repository's objects. Its index
    starts as a copy of the user's, so that unchanged files are not read.
    """

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._top = repository.top
        self._submodules: list[str] = []  # those whose files are not in our index yet
        self.never_include: set[str] = set()

    def __enter__(self) -> Self:
        repository = self.repository
        for stale in repository.git_dir.glob(f"{_SCRATCH_PREFIX}*-*"):
            if not psutil.pid_exists(int(stale.name.split("-")[2])):
                shutil.rmtree(stale, ignore_errors=True)
        prefix = f"{_SCRATCH_PREFIX}{os.getpid()}-"
        self._dir = Path(tempfile.mkdtemp(prefix=prefix, dir=repository.git_dir))
        try:
            self._make_git_dir()
            self._copy_index()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._dir, ignore_errors=True)

    def _make_git_dir(self) -> None:
        theirs, common = self.repository.git, self.repository.common_dir
        (self._dir / "refs").mkdir()
        (self._dir / "info").mkdir()
        head = theirs.run("rev-parse", "--quiet", "--verify", "HEAD", ok=(0, 1))
        (self._dir / "HEAD").write_bytes(head or b"ref: refs/heads/none\n")
        hash_name = theirs.line("rev-parse", "--show-object-format")
        (self._dir / "config").write_text(
            f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {hash_name}\n"
        )
        (self._dir / "info/attributes").write_text("* -text -ident -working-tree-encoding\n")
        exclude = common / "info/exclude"
        rules = exclude.read_bytes() if exclude.is_file() else b""
        (self._dir / "info/exclude").write_bytes(rules + b"\n**/.loopguard/runs/\n")

        settings = theirs.fields("config", "-z", "--get-regexp", _SETTINGS_KEPT, ok=(0, 1))
        settings += [f"lfs.storage\n{common / 'lfs'}", "core.fsync\nloose-object"]
        settings.append("core.fsyncMethod\nbatch")
        env = {
            "GIT_DIR": str(self._dir),
            "GIT_WORK_TREE": str(self._top),
            "GIT_OBJECT_DIRECTORY": str(common / "objects"),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_OPTIONAL_LOCKS": "1",  # lets `status` save what it has learnt in our index
            "GIT_CONFIG_COUNT": str(len(settings)),
        }
        for number, setting in enumerate(settings):
            key, has_value, value = setting.partition("\n")
            env[f"GIT_CONFIG_KEY_{number}"] = key
            env[f"GIT_CONFIG_VALUE_{number}"] = value if has_value else "true"
        self._env = env | _IDENTITY
        self._git = Git(self._top, self._env)

    def _copy_index(self) -> None:
        """Copy the user's index, and mark for reading every entry that may not match its file."""
        git_dir = self.repository.git_dir
        for file in (*git_dir.glob("sharedindex.*"), *git_dir.glob("index")):
            shutil.copy2(file, self._dir)  # with its time, against which git checks files' times
        # Each entry is "FLAG MODE OBJECT STAGE\tPATH". Flag H is a plain one.
        entries = self._git.fields("ls-files", "-z", "--stage", "-v")
        paths = [entry.partition("\t")[2] for entry in entries]
        converted = self._converted(paths)
        reread = []
        for entry, path in zip(entries, paths, strict=True):
            if entry.startswith(_SUBMODULE_MODE, 2):
                self._submodules.append(path)
            elif entry[0] != "H" or path in converted:
                reread.append(entry[2:])
        self._update_index("--index-info", paths=reread)
        self._update_index("--force-remove", "--stdin", paths=self._submodules)

    def _converted(self, paths: list[str]) -> set[str]:
        """Return the paths whose content git may have changed on its way into the user's index."""
        theirs = self.repository.git
        autocrlf = theirs.line("config", "--default=false", "--type=bool-or-str", "core.autocrlf")
        if autocrlf != "false":
            return set(paths)
        found = theirs.fields("check-attr", "-z", "--all", "--stdin", stdin=paths)
        return {
            path
            for path, name, value in zip(found[::3], found[1::3], found[2::3], strict=True)
            if name in _CONVERSIONS and value not in ("unset", "lfs")
        }

    def _update_index(self, *options: str, paths: Collection[str]) -> None:
        if paths:
            self._git.fields("update-index", "-z", *options, stdin=paths)

    def snapshot(self, parent: str | None = None, also: Iterable[str] = ()) -> str:
        """Commit the files as they are now, and return the commit. No ref names it yet.

        Ignored files are left out, unless they are in `also`. So are very large untracked files,
        and any repository inside this one that is not a submodule.
        """
        changed, left_out = list(also), set()
        status = ("status", "-z", "--porcelain", "-uall", "--ignored=matching", "--no-renames")
        for entry in self._git.fields(*status):
            state, path = entry[:2], entry[3:]
            if state == "!!" or path.endswith("/"):
                left_out.add(path.removesuffix("/"))
            elif state == "??" and (excluded := _within(path, self.never_include)):
                left_out.add(excluded)
            elif state == "??" and _is_too_large(self._top / path):
                left_out.add(path)
            elif state[1] != " ":
                changed.append(path)
        # Once the index has a submodule's files, git treats it as an ordinary folder.
        for submodule in self._submodules:
            files = list(self._files_of_submodule(submodule))
            changed += files
            left_out = left_out - {submodule} if files else left_out | {submodule}
        self._submodules = []

        readable = {path for path in changed if self._is_readable_file(path)}
        others = set(changed) - readable
        left_out |= {path for path in others if os.path.isfile(self._top / path)}
        self._update_index("--force-remove", "--stdin", paths=others)
        self._update_index("--add", "--remove", "--replace", "--stdin", paths=sorted(readable))
        message = f"LoopGuard snapshot\n\nLeft out:\n{json.dumps(sorted(left_out))}\n"
        parents = ("-p", parent) if parent else ()
        tree = self._git.line("write-tree")
        commit = self._git.line("commit-tree", tree, *parents, stdin=message.encode())
        (self._dir / "HEAD").write_text(f"{commit}\n")  # so that the next status is short
        return commit

    def _files_of_submodule(self, folder: str) -> Iterator[str]:
        if not (self._top / folder / ".git").exists():
            return
        listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        for name in Git(self._top / folder).fields(*listing):
            if name.endswith("/"):
                continue
            if (self._top / folder / name / ".git").exists():
                yield from self._files_of_submodule(f"{folder}/{name}")
            else:
                yield f"{folder}/{name}"

    def _is_readable_file(self, path: str) -> bool:
        file = self._top / path
        if os.path.realpath(file.parent) != str(file.parent):  # a link has replaced its folder
            return False
        return os.path.islink(file) or (os.path.isfile(file) and os.access(file, os.R_OK))

    def newly_ignored(self, since: str, now: str, wanted: Callable[[str], bool]) -> list[str]:
        """Return the `wanted` new files that `now` left out by an ignore rule added since."""
        repository = self.repository
        before = repository.left_out(since)
        new = [path for path in repository.left_out(now) if not _within(path, before)]
        asked = (f"./{path}" for path in new)  # or a leading colon would be read as an option
        found = self._git.fields("check-ignore", "-z", "-v", "--stdin", stdin=asked, ok=(0, 1))
        sources = {source for source in found[::4] if not os.path.isabs(source)}
        old_rules = {source: repository.read(since, source).splitlines() for source in sources}
        hidden: list[str] = []
        for source, rule, path in zip(found[::4], found[2::4], found[3::4], strict=True):
            if source in old_rules and os.fsencode(rule) not in old_rules[source]:
                hidden += filter(wanted, self._files_under(path.removeprefix("./")))
        return hidden

    def _files_under(self, path: str) -> Iterator[str]:
        if os.path.islink(self._top / path) or not os.path.isdir(self._top / path):
            yield path
            return
        for folder, _, names in os.walk(self._top / path):
            yield from (os.path.relpath(os.path.join(folder, name), self._top) for name in names)

    def restore(
        self, current: str, target: str, wanted: Callable[[str], bool] = lambda path: True
    ) -> list[str]:
        """Make the `wanted` files as they are in `target`, and return those that differed.

        `current` must be a snapshot that was just taken, and that a ref names.
        """
        not_ours = self.repository.left_out(target)
        changes = [
            change
            for change in self.repository.changes(current, target)
            if wanted(change.path) and not (change.status == "D" and _within(change.path, not_ours))
        ]
        written = [change for change in changes if change.status != "D"]
        staging = self._dir / "staging"
        if written:
            git = Git(self._top, self._env | {"GIT_INDEX_FILE": str(self._dir / "target")})
            git.run("read-tree", target)
            options = ("-z", "--force", f"--prefix={staging}/", "--stdin")
            git.fields("checkout-index", *options, stdin=(path for _, path in written))
        for status, path in changes:
            if status == "D":
                self._delete(path)
        for status, path in written:
            if status == "A":
                self._make_room(path)
            _move_into_place(staging / path, self._top / path)
        shutil.rmtree(staging, ignore_errors=True)
        return [change.path for change in changes]

    def _delete(self, path: str) -> None:
        """Delete a file, and the folders that this leaves empty."""
        file = self._top / path
        file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            for folder in file.parents:
                if Path.cwd().is_relative_to(folder):
                    break
                folder.rmdir()

    def _make_room(self, path: str) -> None:
        """Rename whatever stands where a file or its folders go, since no snapshot may hold it."""
        for part in (*reversed(Path(path).parents[:-1]), Path(path)):
            place = self._top / part
            is_needed_folder = part != Path(path) and place.is_dir() and not place.is_symlink()
            if os.path.lexists(place) and not is_needed_folder:
                place.rename(f"{place}.{os.urandom(3).hex()}.orig")
        (self._top / path).parent.mkdir(parents=True, exist_ok=True)


def _is_too_large(file: Path) -> bool:
    try:
        return file.lstat().st_size > _MAX_UNTRACKED_BYTES
    except OSError:
        return False


def _move_into_place(source: Path, destination: Path) -> None:
    """Replace a file, and keep its permissions, of which git knows only the executable bit."""
    with contextlib.suppress(FileNotFoundError):
        old, new = destination.lstat().st_mode, source.lstat().st_mode
        if stat.S_ISREG(old) and stat.S_ISREG(new) and not (old ^ new) & stat.S_IXUSR:
            source.chmod(stat.S_IMODE(old))
    if source.lstat().st_dev != destination.parent.stat().st_dev:  # a rename cannot cross devices
        beside = destination.with_name(f".loopguard-{os.urandom(4).hex()}")
        source = Path(shutil.move(source, beside))
    source.replace(destination)


def _within(path: str, roots: Collection[str]) -> str:
    """Return the one of `roots` that is this path or a folder above it, or an empty string."""
    while path and path not in roots:
        path = path.rpartition("/")[0]
    return path
