"""Real agents under `loopguard run`, against a scripted model."""

import importlib.util
import json
import sys
import threading

import pytest

from tests.runner.harness import Project
from tests.support import KEY, price_table
from tests.support.reference import reference

pytestmark = [pytest.mark.agents, pytest.mark.timeout(600)]

COMMANDS = {
    "claude": "claude -p {prompt} --allowedTools Bash",
    "codex": "codex exec --skip-git-repo-check --sandbox danger-full-access "
    "-c analytics.enabled=false -c check_for_update_on_startup=false {prompt}",
    "gemini": "gemini --yolo --model gemini-2.5-pro -p {prompt}",
    "opencode": "opencode run --model anthropic/claude-sonnet-4-5 {prompt}",
}
KEYS = {"claude": "ANTHROPIC", "codex": "OPENAI", "gemini": "GEMINI", "opencode": "ANTHROPIC"}
QUIET = (
    "DO_NOT_TRACK NO_COLOR DISABLE_TELEMETRY DISABLE_ERROR_REPORTING DISABLE_AUTOUPDATER "
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC OPENCODE_DISABLE_AUTOUPDATE "
    "OPENCODE_DISABLE_MODELS_FETCH OPENCODE_DISABLE_DEFAULT_PLUGINS OPENCODE_DISABLE_LSP_DOWNLOAD"
)
GEMINI_SETTINGS = {
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}
WORKFLOW = """
[[phases]]
name = "analysis"
prompt = "Study it."
artifact = "ANALYSIS.md"
max_usd = 3

[[phases]]
name = "plan"
prompt = "Plan it."
artifact = "PLAN.md"
max_usd = 3

[[phases]]
name = "implementation"
prompt = "Build it."
check = "test -f fixed || { echo widget_test failed; exit 1; }"
max_usd = 3

[[phases]]
name = "verification"
prompt = "Verify it."
goal = "The tests were run."
max_usd = 3
"""
MARK = "echo step-$((0+1))-over"  # its output tells the model that its command has run
# The model's command, by the first of these that it finds in the request.
STEPS = {
    "Run the suite first": "echo suite: $((6*7)) passed",
    "Verify it.": "echo looks fine",
    "widget_test failed\\n": "touch fixed",
    "Build it.": "touch half_done",
    "different approach from ANALYSIS.md": "echo steps > PLAN.md",
    "Plan it.": None,  # it loops
    "Study it.": "echo findings > ANALYSIS.md",
}


@pytest.fixture
def model():
    """The reference server, which knows each client's shell tool, with a script of ours."""
    spec = importlib.util.spec_from_file_location("mock_llm", reference("clients/mock_llm.py"))
    mock = sys.modules["mock_llm"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(mock)

    class Scripted(mock.Handler):
        def decide(self, body):
            text = json.dumps(body)
            server.calls.append((self.path, body))
            if "You are the judge" in text:
                return mock.Reply(
                    "YES" if "suite: 42 passed" in text else "no: Run the suite first."
                )
            command = next((STEPS[cue] for cue in STEPS if cue in text), "")
            if command is None:
                return mock.shell_call(body, mock.GREP) or mock.Reply("A title")
            call = None if "step-1-over" in text else mock.shell_call(body, f"{command}; {MARK}")
            return call or mock.Reply("It is done.")

    with mock.Server(("127.0.0.1", 0), Scripted) as server:
        server.url, server.calls = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def project(tmp_path, model, clients_folder):
    with Project(tmp_path, model) as project:
        project.configure(price_table("mock-model"))
        project.env = dict.fromkeys(QUIET.split(), "1") | {
            "PATH": f"{clients_folder}/node_modules/.bin:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "TERM": "dumb",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "npm_config_offline": "true",
        }
        project.write_home(".gemini/settings.json", json.dumps(GEMINI_SETTINGS))
        yield project


def start(project, client, *flags, **options):
    key = {f"{KEYS[client]}_API_KEY": KEY}
    return project.start(*flags, agent=COMMANDS[client].split(), **key, **options)


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_a_workflow_gets_past_a_loop_a_failed_check_and_a_no(project, model, client, figure):
    project.write("workflow.toml", WORKFLOW)
    flags = "--workflow", "workflow.toml", "--prompt", "Mend the widget.", "--max-usd", "10"
    summary = start(project, client, *flags).ended(0)
    figure("result", f"{summary['turns']} calls, ${summary['usd']:.2f}, {summary['seconds']} s")
    assert [phase["attempts"] for phase in summary["phases"]] == [1, 2, 2, 2], project.journal
    assert (summary["turns"], summary["judge"]["turns"]) == (len(model.calls), 2)
    assert all(text in project.journal for text in ("needle_xyz", "widget_test", "Run the suite"))


@pytest.mark.parametrize("client", ["gemini", "opencode"])
def test_a_checked_run_finishes(project, model, client):
    check = "test -f fixed || { echo widget_test failed; exit 1; }"
    summary = start(project, client, "--prompt", "Build it.", "--check", check).ended(0)
    assert (summary["attempts"], summary["turns"]) == (2, len(model.calls))
    assert json.loads((project.root / "home/.gemini/settings.json").read_text()) == GEMINI_SETTINGS


@pytest.mark.parametrize("client", COMMANDS)
def test_a_loop_exits_11_whatever_the_agent_exits(project, client):
    start(project, client, "--prompt", "Plan it.", "--attempts", "1").ended(11)


@pytest.mark.parametrize("client", COMMANDS)
def test_a_base_url_in_the_agents_own_settings_is_the_upstream(project, model, client):
    url, env = f"{model.url}/theirs", {}
    unused = (f'[upstreams.{name}]\nurl = "{model.url}"\n' for name in ("openai", "anthropic"))
    project.configure("".join(unused))
    if client == "claude":
        project.write_home(
            ".claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": url}})
        )
    elif client == "codex":
        provider = f'name = "co"\nbase_url = "{url}/v1"\nenv_key = "OPENAI_API_KEY"'
        toml = f'model_provider = "co"\n[model_providers.co]\n{provider}'
        project.write_home(".codex/config.toml", toml)
    elif client == "opencode":
        config = {"provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}}
        project.write_home(".config/opencode/opencode.json", json.dumps(config))
    else:
        env = {"GOOGLE_GEMINI_BASE_URL": url}
    flags = "--prompt", "Run the suite first.", "--goal", "The tests were run."
    summary = start(project, client, *flags, upstream=False, **env).ended(0)
    assert summary["turns"] == len(model.calls) > 2
    assert all(path.startswith("/theirs/v1") for path, _ in model.calls)
