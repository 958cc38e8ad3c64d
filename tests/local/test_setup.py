"""`loopguard setup`, in a scratch home, with a stand-in for systemctl."""

import json
import os
import plistlib
import subprocess
import tomllib
from functools import partial
from pathlib import Path

import pytest

from loopguard.local import jsonc, service
from tests.support import MESSAGES, Agent, Provider, Reply, loopguard
from tests.support.proxy import scratch_env, status_line
from tests.support.sockets import reserved_port

CLAUDE, CODEX = ".claude/settings.json", ".codex/config.toml"
GEMINI, OPENCODE = ".gemini/.env", ".config/opencode/opencode.jsonc"
# By agent: its file, a user's own content, and an edit that they make later.
OWN_FILES = {
    "claude": (CLAUDE, '\ufeff{\r\n\t// mine\r\n\t"model": "opus"\r\n}', ("opus", "haiku")),
    "codex": (CODEX, '# mine\nmodel = "opus"  # best\n\n[tui]\nx = 1\n', ("opus", "haiku")),
    "gemini": (GEMINI, "# mine\nexport GEMINI_MODEL=opus\n", ("opus", "haiku")),
    "opencode": (OPENCODE, '{\n  // mine\n  "model": "opus",\n}\n', ("opus", "haiku")),
}
TEAM_KEY = "lgk_" + "5e" * 36


class Home:
    def __init__(self, folder):
        self.folder = folder
        self.dead_url = f"http://127.0.0.1:{reserved_port()}"
        self.env = {"LOOPGUARD_PORT": self.dead_url.rpartition(":")[2]}

    def path(self, name):
        return self.folder / "home" / name

    def write(self, name, text):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_bytes(text.encode())
        return self.path(name)

    def read(self, name):
        return self.path(name).read_bytes().decode()

    def settings(self, name):
        return (tomllib if name.endswith(".toml") else jsonc).loads(self.read(name))

    def run(self, *words, code=0, input=None, **env):
        done = loopguard(*words, folder=self.folder, env=self.env | env, input=input)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


@pytest.mark.parametrize("agent", OWN_FILES)
def test_undo_gives_back_the_same_bytes_even_after_a_second_setup(home, agent):
    name, own, _ = OWN_FILES[agent]
    home.write(name, own)
    home.run("setup", agent, "--yes")
    first = home.read(name)
    assert home.dead_url in first and "mine" in first
    home.run("setup", agent.upper(), "--yes")
    assert home.read(name) == first
    home.run("setup", agent, "--undo", "--yes")
    assert home.read(name) == own
    assert "nothing to undo" in home.run("setup", agent, "--undo")


@pytest.mark.parametrize("agent", OWN_FILES)
def test_undo_keeps_later_edits_and_leaves_no_key_behind(home, agent):
    name, own, edit = OWN_FILES[agent]
    home.write(name, own).chmod(0o644)
    said = home.run("setup", agent, "--yes", "--server", home.dead_url, LOOPGUARD_KEY=TEAM_KEY)
    assert TEAM_KEY in home.read(name) and TEAM_KEY not in said
    assert home.path(name).stat().st_mode & 0o777 == 0o600
    home.write(name, home.read(name).replace(*edit))
    home.run("setup", agent, "--undo", "--yes")
    assert home.read(name).replace(",", "").split() == own.replace(*edit).replace(",", "").split()
    assert home.path(name).stat().st_mode & 0o777 == 0o644


def test_a_file_that_setup_made_is_removed_and_a_symlink_stays_one(home):
    home.run("setup", "codex", "--yes")
    home.run("setup", "codex", "--undo", "--yes")
    assert not home.path(CODEX).exists()
    home.path(CODEX).symlink_to(home.write("dotfiles/codex.toml", "# mine\n"))
    home.run("setup", "codex", "--yes")
    assert home.path(CODEX).is_symlink()
    assert home.settings("dotfiles/codex.toml") == {"openai_base_url": f"{home.dead_url}/openai/v1"}


@pytest.mark.parametrize(("answer", "code"), [("Y\n", 0), ("n\n", 1), ("", 1)])
def test_it_shows_the_change_and_asks_first(home, answer, code):
    home.write(CLAUDE, '{"env": {"ANTHROPIC_API_KEY": "sk-secret"}}')
    said = home.run("setup", "claude", input=answer, code=code)
    assert f'+ env.ANTHROPIC_BASE_URL = "{home.dead_url}/anthropic"' in said
    assert "sk-secret" not in said
    assert (home.dead_url in home.read(CLAUDE)) == (code == 0)


def test_opencode_is_given_only_the_providers_that_it_uses(home):
    own = {"provider": {"lab": {"options": {"baseURL": "{env:LAB}/v1"}}}}
    home.write(OPENCODE, json.dumps(own))
    home.write(".local/share/opencode/auth.json", '{"groq": {}}')
    home.run("setup", "opencode", "--yes", GEMINI_API_KEY="made-up", LAB="http://127.0.0.1:9")
    providers = home.settings(OPENCODE)["provider"]
    paths = {n: p["options"]["baseURL"].removeprefix(home.dead_url) for n, p in providers.items()}
    assert paths == {
        "lab": "/opencode-lab-127-0-0-1-9/v1",
        "google": "/gemini/v1beta",
        "groq": "/groq/openai/v1",
    }


def test_status_names_a_provider_that_opencode_got_after_the_set_up(home):
    home.write(".local/share/opencode/auth.json", '{"groq": {}}')
    home.run("setup", "opencode", "--yes")
    assert "goes round" not in home.run("status", code=1, GOOGLE_MAPS_API_KEY="made-up")
    home.write(".local/share/opencode/auth.json", '{"groq": {}, "xai": {}}')
    said = " ".join(home.run("status", code=1, MISTRAL_API_KEY="made-up").split())
    assert "goes round LoopGuard, because the set-up does not cover mistral, xai" in said
    home.run("setup", "opencode", "--yes")
    assert "goes round" not in home.run("status", code=1)


@pytest.mark.parametrize(
    "own", [{"disabled_providers": ["openai"]}, {"enabled_providers": ["groq"]}]
)
def test_a_provider_that_opencode_has_switched_off_is_left_out(home, own):
    home.write(OPENCODE, json.dumps(own))
    keys = {"GROQ_API_KEY": "made-up", "OPENAI_API_KEY": "made-up"}
    home.run("setup", "opencode", "--yes", **keys)
    assert list(home.settings(OPENCODE)["provider"]) == ["groq"]
    assert "goes round" not in home.run("status", code=1, **keys)


def test_a_subscription_login_goes_to_its_own_host(home):
    home.write(".codex/auth.json", '{"tokens": {"access_token": "made-up"}}')
    home.write(
        ".gemini/settings.json", '{"security": {"auth": {"selectedType": "oauth-personal"}}}'
    )
    for agent in ("codex", "gemini"):
        home.run("setup", agent, "--yes")
    assert home.settings(CODEX) == {"openai_base_url": f"{home.dead_url}/chatgpt/backend-api/codex"}
    assert home.read(GEMINI) == f"CODE_ASSIST_ENDPOINT={home.dead_url}/code-assist\n"


def gemini_sees(home, **env):
    """The variables that a stand-in for Gemini CLI gets, when started from a new shell."""
    home.write("npm/gemini", "#!/bin/sh\nenv\n").chmod(0o755)
    env |= {"HOME": str(home.path("")), "PATH": f"{home.path('npm')}:/usr/bin:/bin"}
    command = ["sh", "-c", '. "$HOME/.bashrc"; gemini']
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    return dict(line.split("=", 1) for line in done.stdout.splitlines())


def test_gemini_is_given_its_variables_whatever_the_folder_and_the_sign_in(home):
    own = "alias ll='ls -l'"
    home.write(".bashrc", own).chmod(0o644)
    home.write(GEMINI, "GEMINI_CLI_CUSTOM_HEADERS='x-mine: $(secret)'\n")
    team = ("--server", home.dead_url, "--key", TEAM_KEY)
    said = home.run("setup", "gemini", "--yes", *team, SHELL="/bin/bash")
    assert TEAM_KEY not in said + home.read(".bashrc") and "secret" not in said
    assert home.path(".bashrc").stat().st_mode & 0o777 == 0o644

    seen = gemini_sees(home)
    assert seen["GOOGLE_GEMINI_BASE_URL"] == seen["CODE_ASSIST_ENDPOINT"] == home.dead_url
    assert seen["GOOGLE_VERTEX_BASE_URL"] == f"{home.dead_url}/vertex"
    assert seen["GEMINI_CLI_CUSTOM_HEADERS"] == f"x-mine: $(secret), x-loopguard-key: {TEAM_KEY}"
    in_a_run = gemini_sees(home, LOOPGUARD_SESSION="run", GOOGLE_GEMINI_BASE_URL="the run's")
    assert in_a_run["GOOGLE_GEMINI_BASE_URL"] == "the run's"

    assert "Open a new terminal" in home.run("status", code=1, PATH=str(home.path("npm")))
    new_terminal = {"PATH": f"{home.path('.local/share/loopguard/bin')}:{home.path('npm')}"}
    under_gemini = {name: seen[name] for name in ("PATH", "GOOGLE_GEMINI_BASE_URL")}
    for env in new_terminal, under_gemini:
        assert "goes round" not in home.run("status", code=1, **env)

    home.write(".bashrc", home.read(".bashrc") + "later=1\n")
    home.run("setup", "gemini", "--undo", "--yes")
    assert home.read(".bashrc") == f"{own}\nlater=1\n"
    assert not list(home.path(".local/share").rglob("gemini*"))


def test_a_shell_profile_that_is_not_utf_8_keeps_its_bytes(home):
    profile = home.write(".zshrc", "")
    profile.write_bytes(b"# caf\xe9\n")
    home.run("setup", "gemini", "--yes", SHELL="/bin/zsh")
    assert profile.read_bytes().startswith(b"# caf\xe9\nexport PATH=")


def test_a_dead_port_is_named_with_what_to_do(home):
    for said in home.run("setup", "claude", "--yes"), home.run("status", code=1):
        assert f"not answering at {home.dead_url}" in said
        assert "loopguard serve" in said and "loopguard setup claude --undo" in said


def test_status_gives_json_and_exit_1_when_a_teams_server_is_down(home):
    home.run("setup", "claude", "--yes", "--server", home.dead_url, "--key", TEAM_KEY)
    [agent] = json.loads(home.run("status", "--json", code=1))["agents"]
    assert "Tell its admin" in agent["problem"]


@pytest.mark.parametrize(
    ("words", "name", "content", "cause"),
    [
        (["claude"], CLAUDE, '{"model": }', "settings.json: is not valid"),
        (["codex"], CODEX, 'model_provider = "mine"', "no base_url"),
        (["claude", "--key", "sk-1"], CLAUDE, "{}", "begins with lgk_"),
        (["claude", "--max-usd", "lots"], CLAUDE, "{}", "--max-usd"),
        (["claude", "--server", "ftp://x"], CLAUDE, "{}", "not a web address"),
        (["cursor"], CLAUDE, "{}", "claude, codex, gemini, opencode"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(home, words, name, content, cause):
    home.write(name, content)
    assert cause in home.run("setup", *words, "--yes", code=2)
    assert home.read(name) == content


def test_an_existing_base_url_becomes_an_upstream_of_the_running_server(launch, provider):
    proxy = launch("--max-usd", "5")
    home = Home(proxy.folder)
    with Provider() as gateway:
        gateway.always(Reply("From the gateway."))
        own = {"type": "command", "command": "cut -c1-4; echo 'it is mine'"}
        env = {"ANTHROPIC_BASE_URL": f"{gateway.url}/corp"}
        home.write(CLAUDE, json.dumps({"env": env, "statusLine": own}))
        home.run("setup", "claude", "--yes")
        settings = home.settings(CLAUDE)
        prefix = settings["env"]["ANTHROPIC_BASE_URL"].removeprefix(proxy.url)
        agent = Agent(proxy, MESSAGES, prefix=prefix)
        assert agent.ask().text == "From the gateway."
        assert gateway.last.path == "/corp/v1/messages" and not provider.requests

    run = partial(
        subprocess.run,
        settings["statusLine"]["command"],
        shell=True,
        input=json.dumps({"session_id": agent.session}),
        env=scratch_env(proxy.folder),
        capture_output=True,
        text=True,
    )
    *theirs, ours = status_line(run).splitlines()
    assert theirs == ['{"se', "it is mine"] and ours.endswith("of $5.00")


def test_status_checks_that_an_agent_really_reaches_the_server(launch):
    home = Home(launch().folder)
    home.run("setup", "claude", "--yes")
    [agent] = json.loads(home.run("status", "--json"))["agents"]
    assert agent["reaches"]
    (home.folder / ".claude").mkdir()
    (home.folder / CLAUDE).write_text('{"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}}')
    assert "goes round LoopGuard" in home.run("status", code=1)
    home.write(CLAUDE, "{}")
    assert "To set it again: loopguard setup claude" in home.run("status", code=1)


def test_the_service_serves_with_the_cap_and_goes_with_the_last_agent(home):
    calls = home.path("calls.txt")
    systemctl = f'#!/bin/sh\necho "$*" >> {calls}\n[ "$2" != enable ] || ! echo no bus >&2\n'
    home.write("bin/systemctl", systemctl).chmod(0o755)
    home.env["PATH"] = str(home.path("bin"))
    said = home.run("setup", "claude", "--yes", "--service", "--max-usd", "$5", code=1)
    assert "no bus" in said and "by hand: loopguard serve" in said
    unit, config = ".config/systemd/user/loopguard.service", ".config/loopguard/loopguard.toml"
    assert f"loopguard serve --hide-token --config {home.path(config)}\n" in home.read(unit)
    assert home.settings(config) == {"session": {"max_usd": 5}}
    assert "--user enable --now loopguard.service" in calls.read_text()

    home.run("setup", "codex", "--yes")
    home.run("setup", "claude", "--undo", "--yes")
    assert home.path(unit).exists()
    home.run("setup", "codex", "--undo", "--yes")
    assert not home.path(unit).exists() and "disable --now" in calls.read_text()


def test_launchd_gets_a_job_that_stays_alive(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), "PATH": str(tmp_path)})
    job = service.user_service("darwin")
    assert "launchctl load" in job.install(Path("/a b/loopguard.toml"))
    written = plistlib.loads(job.path.read_bytes())
    command = ["serve", "--hide-token", "--config", "/a b/loopguard.toml"]
    assert written["ProgramArguments"][-4:] == command
    assert written["KeepAlive"] and job.installed
