"""Runs the real `loopguard run` in a scratch project, against the scripted provider."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support import KEY, MODEL, Call, Reply, eventually, forking, new_id, price_table
from tests.support.proxy import require_loopback, scratch_env
from tests.support.received import strings
from tests.support.reference import ROOT

SDK_AGENT = [sys.executable, str(ROOT / "examples/small_agent.py"), "{prompt}"]
LIGHT_AGENT = [sys.executable, "-S", str(Path(__file__).with_name("light_agent.py"))]
DONE = Reply("It is done.")
# An agent that makes one call, which its argument describes.
ONE_CALL = f"""
import json, os, sys
sys.path.append({str(Path(__file__).parent)!r})
from bare_http import post
variable, path, headers, body = json.loads(sys.argv[1])
post(os.environ[variable].removesuffix("/v1") + path, body, headers)
"""


def bash(command, **options):
    return Reply(calls=[Call("bash", {"command": command})], **options)


def busy(request):
    """A model that never finishes. Its commands really run, so each must print something new."""
    word = "".join(chr(ord("g") + int(digit, 16)) for digit in new_id()[:10])
    return bash(f"echo {word}") if request.may_call_tools else Reply("Here is what I did.")


def text_of(request):
    return "\n".join(strings(request.json))


def is_judges(request):
    return "You are the judge" in text_of(request)


def git(folder, *arguments):
    who = "-c", "user.name=Test", "-c", "user.email=test@localhost"
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_OPTIONAL_LOCKS": "0"}
    done = subprocess.run(["git", *who, *arguments], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout)


def files_in(folder):
    """Every file's content or link, and whether it can be run, apart from git's and the run's."""
    files = {}
    for path in Path(folder).rglob("*"):
        name = path.relative_to(folder)
        if not {".git", ".loopguard"} & set(name.parts) and (path.is_symlink() or path.is_file()):
            content = os.readlink(path) if path.is_symlink() else path.read_bytes()
            files[str(name)] = content, bool(path.lstat().st_mode & 0o100)
    return files


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Running:
    def __init__(self, project, process, streams):
        self.project, self.process, self._streams = project, process, streams

    def wait(self):
        self.code = self.process.wait(500)
        return self

    @property
    def stdout(self):
        return self._streams[0].read_text(errors="replace")

    @property
    def stderr(self):
        return self._streams[1].read_text(errors="replace")

    def ended(self, code):
        """The summary, given that the run exits with this code."""
        assert self.wait().code == code, self.stderr
        summary = json.loads((self.project.run_folder / "summary.json").read_text())
        assert summary["exit_code"] == code
        return summary


class Project:
    """Use as a context manager. Runs lead to the provider alone, unless given `--server`."""

    def __init__(self, root, provider):
        self.root, self.provider, self.path = root, provider, root / "project"
        self.path.mkdir()
        self.env = {"MODEL": MODEL, "OPENAI_API_KEY": KEY}
        self._started, self._program = [], ["-m", "loopguard"]
        self.configure("")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.wait()

    def configure(self, toml):
        self.write("loopguard.toml", toml + price_table())

    def shorten(self, name):
        """Make a fixed wait, such as "runner.agent_watch._BYPASS_SECONDS", a twentieth as long."""
        module, limit = name.rsplit(".", 1)
        code = f"import loopguard.{module} as m, loopguard.cli as c; m.{limit} /= 20; c.main()"
        self._program = ["-c", code]

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def git(self, *arguments, folder=""):
        return git(self.path / folder, *arguments)

    def commit(self, **files):
        """Make the project a repository, with all its files committed."""
        for name, text in files.items():
            self.write(name, text)
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", "Start")

    def write_home(self, name, text):
        file = self.root / "home" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def read(self, name):
        return (self.path / name).read_text()

    def pids(self, name, count):
        """Those that the agent writes to a file, once they are all there."""
        file = self.path / name
        eventually(lambda: file.exists() and file.read_text().count("\n") >= count, name, 90)
        return [int(line) for line in file.read_text().split()]

    def launch(self, *arguments, **env):
        streams = [self.root / f"{name}-{len(self._started)}.txt" for name in ("out", "err")]
        env = scratch_env(self.root, **self.env | env)
        command = [*self._program, *map(str, arguments)]
        with streams[0].open("ab") as out, streams[1].open("ab") as err:
            self._started.append(
                forking.start(command, cwd=self.path, env=env, stdout=out, stderr=err)
            )
        return Running(self, self._started[-1], streams)

    def start(self, *flags, agent=LIGHT_AGENT, upstream=True, **env):
        require_loopback(self.provider.url)
        if upstream and "--server" not in flags:
            flags = ("--upstream", self.provider.url, *flags)
        return self.launch("run", *flags, "--", *agent, **env)

    def cli(self, *arguments):
        done = self.launch(*arguments).wait()
        assert done.code == 0, done.stdout + done.stderr
        return done.stdout

    @property
    def run_folder(self):
        states = self.path.glob(".loopguard/runs/*/state.json")
        return max(states, key=lambda path: path.stat().st_mtime_ns).parent

    @property
    def journal(self):
        return (self.run_folder / "journal.md").read_text()

    @property
    def prompts(self):
        """What each attempt began with."""
        firsts = [call for call in self.provider.calls if len(call.items) == 1]
        return [call.items[0]["content"] for call in firsts if not is_judges(call)]
