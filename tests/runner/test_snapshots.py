"""Snapshots and restores, against real repositories in odd states."""

import os
import shutil
from pathlib import Path

import pytest

from loopguard.runner.git import GitError
from loopguard.runner.snapshots import Repository, WorkTree

from .harness import files_in, git

ODD_NAMES = ["a b", "-rf", ":(top)x", "new\nline", "tab\t*", 'q"\\', "é", os.fsdecode(b"\xff")]


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())


def commit(folder=".", **files):
    for name, text in files.items():
        write(f"{folder}/{name}", text)
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Start")


def no_commits():
    git(".", "init", "-q")


def dirty():
    commit(staged="1", both="1", deleted="1", stashed="1")
    write("stashed", "2")
    git(".", "stash", "-q")
    write("staged", "2")
    write("both", "2")
    git(".", "add", "staged", "both")
    write("both", "3")
    write("planned", "1")
    git(".", "add", "-N", "planned")
    os.remove("deleted")


def in_a_conflict():
    commit(file="1\n")
    write("file", "2\n")
    git(".", "stash", "-q")
    commit(file="3\n")
    with pytest.raises(AssertionError):
        git(".", "stash", "pop")


def linked_worktree():
    commit("../main", file="1")
    git("../main", "worktree", "add", "-q", os.getcwd())


def submodule():
    commit("../library", code="1", **{".gitignore": "*.o"})
    commit(file="1")
    git(".", "-c", "protocol.file.allow=always", "submodule", "-q", "add", "../library", "lib")
    write("lib/code", "uncommitted")
    write("lib/new", "untracked")


def converted_on_the_way_in():
    git(".", "init", "-q")
    git(".", "config", "filter.strip.clean", "sed /output/d")
    write(".gitattributes", "* text=auto\n*.nb filter=strip\n")
    commit(crlf="a\r\nb\r\n", **{"book.nb": "code\noutput\n"})
    for name in ("crlf", "book.nb"):
        os.utime(name, (1, 1))  # old enough for git to trust the index
    git(".", "add", "-A")


def hidden_from_git():
    commit(assumed="1", skipped="1")
    git(".", "update-index", "--assume-unchanged", "assumed")
    git(".", "update-index", "--skip-worktree", "skipped")
    git(".", "update-index", "--split-index")
    write("assumed", "mine")
    write("skipped", "mine")


def sha256():
    git(".", "init", "-q", "--object-format=sha256")
    commit(file="1")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)


def users_git_state(repository):
    index = repository.git_dir / "index"
    refs = [line for line in git(".", "for-each-ref").splitlines() if "/loopguard/" not in line]
    return index.exists() and index.read_bytes(), (repository.git_dir / "HEAD").read_text(), refs


@pytest.mark.parametrize(
    "set_up",
    [
        *(no_commits, dirty, in_a_conflict, linked_worktree, submodule),
        *(converted_on_the_way_in, hidden_from_git, sha256),
    ],
    ids=lambda set_up: set_up.__name__,
)
def test_every_byte_comes_back_and_the_users_git_state_is_never_touched(set_up):
    set_up()
    for name in (*ODD_NAMES, "folder/deep/file", "becomes-folder", "tool"):
        write(name, "mine")
    os.chmod("tool", 0o755)
    os.symlink("a b", "link")
    repository = Repository()
    before, git_state = files_in("."), users_git_state(repository)

    with WorkTree(repository) as tree:
        first = tree.snapshot()
        repository.name("run", "0", first)
        for name in before.keys() - {"link", ".gitmodules", "lib/.gitignore"}:
            write(name, "wrecked")
        shutil.rmtree("folder")
        os.symlink("..", "folder")
        os.remove("becomes-folder")
        write("becomes-folder/inner", "new")
        write("brand/new", "new")
        os.chmod("tool", 0o644)
        os.remove("link")
        wrecked, second = files_in("."), tree.snapshot(first)
        tree.restore(second, first)
        assert files_in(".") == before
        assert not Path("brand").exists()
    with WorkTree(repository) as tree:  # as `runs restore` does, in another process
        tree.restore(tree.snapshot(), second)
    assert files_in(".") == wrecked
    assert users_git_state(repository) == git_state
    assert not list(repository.git_dir.glob("loopguard-*"))


@pytest.mark.parametrize("agent_commits", [False, True])
def test_ignored_files_outlive_a_deleted_gitignore(agent_commits):
    commit(**{".gitignore": ".env\nbuild/\n", ".env": "SECRET", "build/out": "1"})
    commit("nested", theirs="1")
    before, repository = files_in("."), Repository()
    with WorkTree(repository) as tree:
        first = tree.snapshot()
        assert repository.files(first) == [".gitignore"]
        tree.never_include = repository.left_out(first)
        os.remove(".gitignore")
        assert repository.files(tree.snapshot()) == []
    if agent_commits:
        git(".", "add", ".env", "build")
    with WorkTree(repository) as tree:
        tree.restore(tree.snapshot(), first)
    assert files_in(".") == before


def test_a_file_that_no_snapshot_holds_is_moved_aside_and_not_overwritten():
    no_commits()
    write("notes", "old")
    repository = Repository()
    with WorkTree(repository) as tree:
        first = tree.snapshot()
    write(".gitignore", "notes")
    write("notes", "new, and ignored")
    with WorkTree(repository) as tree:
        tree.restore(tree.snapshot(), first)
    assert sorted(path.read_text() for path in Path().glob("notes*")) == ["new, and ignored", "old"]


def test_a_private_file_stays_private_and_a_stale_lock_is_no_obstacle():
    commit(secret="1")
    os.chmod("secret", 0o600)
    write(".git/refs/loopguard/run/0.lock", "")
    write(".git/index.lock", "")
    with WorkTree(repository := Repository()) as tree:
        repository.name("run", "0", first := tree.snapshot())
        write("secret", "2")
        tree.restore(tree.snapshot(), first)
    assert (Path("secret").read_text(), os.stat("secret").st_mode & 0o777) == ("1", 0o600)


def test_a_folder_that_its_repository_ignores_counts_as_outside_git(monkeypatch):
    commit(**{".gitignore": "scratch/", "scratch/project/file": "1"})
    monkeypatch.chdir("scratch/project")
    with pytest.raises(GitError, match="ignores this folder"):
        Repository()
