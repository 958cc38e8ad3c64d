"""A working day with real Claude Code and Codex, each in a terminal, from `setup` on."""

import itertools
import json
import re
import shlex
import tomllib

import pytest

from tests.agents.terminal import Terminal
from tests.support import Call, Gate, Reply, Usage, eventually, loopguard
from tests.support.proxy import scratch_env

pytestmark = pytest.mark.agents

KEY = "sk-made-up-key-for-a-test"
RULE = '[[approvals]]\nmatch = "touch"\n'
RESUME = r"loopguard resume [0-9a-f-]{36}"


class User:
    """A user's home and project, with LoopGuard running on a ledger and config of its own."""

    def __init__(self, proxy, provider, clients_folder):
        self.proxy, self.provider = proxy, provider
        self.home, self.project = proxy.folder / "home", proxy.folder / "atlas"
        self.project.mkdir()
        self.programs = clients_folder / "node_modules/.bin"
        self.variables = {
            "PATH": f"{self.programs}:/usr/bin:/bin",
            "HOME": str(self.home),
            "SHELL": "/bin/bash",
            "TERM": "xterm-256color",
            "ANTHROPIC_API_KEY": KEY,
            "OPENAI_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        self.reply = Reply("Hello.")
        provider.always(self._answer)

    def run(self, line):
        """Type a command in the project's folder, as it was printed."""
        done = loopguard(*shlex.split(line)[1:], folder=self.project, env=self.variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def open(self, program, *arguments):
        env = scratch_env(self.proxy.folder, **self.variables)
        return Terminal([self.programs / program, *arguments], self.proxy.folder, env, self.project)

    def _answer(self, request):
        if b"thread_title" in request.raw or not request.api.tools(request.body):
            return Reply('{"title": "A task"}')
        return self.reply(request) if callable(self.reply) else self.reply

    def loops_on(self, call):
        self.reply = lambda r: Reply(calls=[call]) if r.may_call_tools else Reply("I give up.")


@pytest.fixture
def user(launch, provider, clients_folder):
    return User(
        launch("--max-usd", "5", "--daily-usd", "50", config=RULE), provider, clients_folder
    )


def interrupt(user, terminal, sign):
    """Press Esc in the middle of a reply. Nothing may stay held for it."""
    gate = Gate()
    user.reply = Reply("A long answer, which goes on and on.", gate=gate, gate_after=3)
    terminal.say("Tell me more")
    gate.wait_until_reached()
    terminal.press("Escape")
    terminal.wait_for(sign)
    gate.open()
    [session] = json.loads(user.run("loopguard sessions --json"))
    assert user.proxy.settled(session["id"])["state"] == "active"


def approve_as_shown(user, terminal, call, text=""):
    """The agent shows how to approve a call that makes a file. The model is never told of it."""
    name = re.search(r"\w+\.txt", json.dumps(call.args))[0]
    replies = itertools.chain([Reply(text, calls=[call])], itertools.repeat(Reply(f"Made {name}.")))
    user.reply = lambda _: next(replies)
    terminal.say(f"Please make {name}")
    command = terminal.wait_for(r"approval needed: (loopguard approve \w+) for .*touch")[1]
    assert not (user.project / name).exists()
    user.run(command)
    terminal.wait_for(f"Made {name}")
    assert (user.project / name).exists()
    assert not any(b"LoopGuard" in each.raw for each in user.provider.calls)
    eventually(lambda: command not in terminal.screen)


def resume_as_shown(user, terminal):
    [session] = json.loads(user.run("loopguard sessions --json"))
    user.run(f"loopguard pause {session['id']}")
    user.reply = Reply("The pause is over.")
    terminal.say("Are you there")
    command = terminal.wait_for(r"LoopGuard: paused.*?(loopguard resume [\w-]+)")[1]
    user.run(command)
    terminal.wait_for("The pause is over")
    assert not any(b"LoopGuard" in each.raw for each in user.provider.calls)
    eventually(lambda: command not in terminal.screen)


def reach_the_cap_and_raise_it(user, terminal):
    user.reply = Reply("That was costly.", usage=Usage(input=1_000, output=400_000))
    terminal.say("Spend it all")
    terminal.wait_for("That was costly")
    user.reply = Reply("Back at work.")
    terminal.say("Keep going")
    terminal.wait_for("spending cap")
    assert '{"error"' not in terminal.screen
    user.run(terminal.wait_for(RESUME + r" --max-usd [\d.]+")[0])
    terminal.say("Try once more")
    terminal.wait_for("Back at work")


def test_claude_code(user):
    def bash(command):
        return Call("Bash", {"command": command})

    settings = user.home / ".claude/settings.json"
    settings.parent.mkdir()
    own = {"statusLine": {"type": "command", "command": "echo my own line"}}
    settings.write_text(original := json.dumps(own | {"model": "claude-sonnet-4-5"}))
    trusted = {str(user.project): {"hasTrustDialogAccepted": True}}
    state = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY[-20:]]}}
    (user.home / ".claude.json").write_text(json.dumps(state | {"projects": trusted}))
    user.run("loopguard setup claude --yes")
    assert "Claude Code: reaches LoopGuard" in user.run("loopguard status")

    with user.open("claude", "--allowedTools", "Bash") as terminal:
        terminal.wait_for(r"my own line LoopGuard: \$0.00 of \$5.00 \| daily \$0.00 of \$50.00")
        user.reply = Reply("Hello there.", usage=Usage(input=10_000, output=6_000))
        terminal.say("Good morning")
        terminal.wait_for(r"LoopGuard: \$0.1\d of \$5.00")
        assert "claude-cli in atlas" in user.run("loopguard sessions")

        interrupt(user, terminal, "Interrupted")

        approve_as_shown(user, terminal, bash("touch approved.txt"))

        user.loops_on(bash("grep -rn needle_xyz ."))
        terminal.say("Find the needle")
        user.run(terminal.wait_for(rf"LoopGuard: stopped \(loop\): ({RESUME})")[1])
        terminal.wait_for(r"LoopGuard: ~?\$")

        reach_the_cap_and_raise_it(user, terminal)

    user.run("loopguard setup claude --undo --yes")
    assert settings.read_text() == original


def test_codex(user):
    def shell(command):
        return Call("exec", f"text(await tools.exec_command({json.dumps({'cmd': command})}));")

    config = user.home / ".codex/config.toml"
    config.parent.mkdir()
    config.write_text(
        '# Mine.\napproval_policy = "never"\nsandbox_mode = "danger-full-access"\n'
        "check_for_update_on_startup = false\n[analytics]\nenabled = false\n"
        f'[projects."{user.project}"]\ntrust_level = "trusted"\n'
    )
    original = tomllib.loads(config.read_text())
    user.run("loopguard setup codex --yes")

    with user.open("codex", "--no-daemon") as terminal:
        terminal.wait_for("Ask Codex")
        user.reply = Reply("Hello there.")
        terminal.say("Good morning")
        terminal.wait_for("Hello there")
        eventually(lambda: any(b"thread_title" in call.raw for call in user.provider.calls))
        [session] = json.loads(user.run("loopguard sessions --json"))
        assert session["project"] == "atlas"

        interrupt(user, terminal, "interrupted")

        approve_as_shown(user, terminal, shell("touch approved.txt"))
        approve_as_shown(user, terminal, shell("touch announced.txt"), "I will make a file.\n")
        resume_as_shown(user, terminal)

        user.loops_on(shell("grep -rn needle_xyz ."))
        terminal.say("Find the needle")
        user.run(terminal.wait_for(RESUME)[0])
        assert user.proxy.session(session["id"])["state"] == "active"

        reach_the_cap_and_raise_it(user, terminal)

    user.run("loopguard setup codex --undo --yes")
    assert config.read_text().startswith("# Mine.\n")
    after = tomllib.loads(config.read_text())
    assert {key: after[key] for key in after.keys() - {"tui", "notice"}} == original


def set_up_gemini(user, trust):
    settings = {
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    (user.home / ".gemini").mkdir(parents=True)
    (user.home / ".gemini/settings.json").write_text(json.dumps(settings))
    (user.home / ".gemini/trustedFolders.json").write_text(json.dumps({str(user.project): trust}))
    user.variables["GEMINI_API_KEY"] = KEY
    user.run("loopguard setup gemini --yes")


def test_gemini_cli_shows_what_waits_for_a_person(user):
    def shell(command):
        return Call("run_shell_command", {"command": command})

    set_up_gemini(user, "TRUST_FOLDER")
    with user.open("/bin/bash", "-ic", "gemini --model gemini-2.5-pro --yolo -i Hi") as terminal:
        terminal.wait_for("Hello")
        approve_as_shown(user, terminal, shell("touch approved.txt"))
        approve_as_shown(user, terminal, shell("touch announced.txt"), "I will make a file.\n")
        resume_as_shown(user, terminal)


@pytest.mark.parametrize("trust", ["TRUST_FOLDER", "DO_NOT_TRUST"])
def test_gemini_cli_is_guarded_in_a_folder_with_its_own_dotenv_or_no_trust(user, trust):
    set_up_gemini(user, trust)
    if trust == "TRUST_FOLDER":
        (user.project / ".env").write_text("DEBUG_LEVEL=1\n")
    user.reply = Reply("Hello from behind the guard.")

    with user.open("/bin/bash", "-ic", "gemini --model gemini-2.5-pro -i Hello") as terminal:
        terminal.wait_for("Hello from behind the guard")
        assert ("untrusted" in terminal.screen) == (trust == "DO_NOT_TRUST")
    assert json.loads(user.run("loopguard sessions --json"))[0]["usd"] > 0
