"""Real agents under `loopguard run`, against a scripted model."""

import json
import shutil
import sys

import pytest

from tests.agents.terminal import Terminal
from tests.runner.harness import Project, is_judges
from tests.support import KEY, Raw, Reply, agent_models, eventually, price_table
from tests.support.proxy import scratch_env
from tests.support.reference import ROOT

pytestmark = [pytest.mark.agents, pytest.mark.timeout(600)]

COMMANDS = {
    "claude": "claude -p {prompt} --allowedTools Bash",
    "codex": "codex exec --skip-git-repo-check --sandbox danger-full-access "
    "-c analytics.enabled=false -c check_for_update_on_startup=false {prompt}",
    "gemini": "gemini --yolo --model gemini-2.5-pro -p {prompt}",
    "opencode": "opencode run --model anthropic/claude-sonnet-4-5 {prompt}",
    "pi": "pi --model mine/gpt-4.1 -p {prompt}",
    "cline": "cline --auto-approve true --act {prompt}",
    "continue": "cn --auto -p {prompt}",
    "openhands": "openhands --headless -t {prompt}",
    "qwen": "qwen --auth-type openai --model gpt-4.1 --yolo -p {prompt}",
    "aider": "aider --model openai/gpt-4.1 --edit-format diff --yes-always --no-git "
    "--no-check-update --no-analytics -m {prompt}",
    "mini-swe-agent": "mini --model openai/gpt-4.1 --exit-immediately -y -t {prompt}",
}
KEYS = {"claude": "ANTHROPIC", "codex": "OPENAI", "gemini": "GEMINI", "opencode": "ANTHROPIC"}
QUIET = (
    "DO_NOT_TRACK NO_COLOR DISABLE_TELEMETRY DISABLE_ERROR_REPORTING DISABLE_AUTOUPDATER "
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC OPENCODE_DISABLE_AUTOUPDATE "
    "OPENCODE_DISABLE_MODELS_FETCH OPENCODE_DISABLE_DEFAULT_PLUGINS OPENCODE_DISABLE_LSP_DOWNLOAD "
    "PI_OFFLINE CLINE_NO_AUTO_UPDATE MSWEA_CONFIGURED"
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


def by_cue(steps, closing="It is done."):
    """A model that runs the command of the first cue that it finds in the request, and answers."""

    def answer(request):
        text = json.dumps(request.body)
        if is_judges(request):
            return Reply("YES" if "suite: 42 passed" in text else "no: Run the suite first.")
        agent = agent_models.protocol(request)
        command = next((steps[cue] for cue in steps if cue in text), "true")
        if agent is None:
            return Reply("A title")
        if command is None:
            return agent.run(agent_models.SEARCH)
        return agent.finish(closing) if "step-1-over" in text else agent.run(f"{command}; {MARK}")

    return answer


@pytest.fixture
def model(provider):
    provider.always(by_cue(STEPS))
    return provider


@pytest.fixture
def project(tmp_path, model, clients_folder):
    folders = ["node_modules/.bin"]
    folders += [f"{name}/node_modules/.bin" for name in ("pi", "cline", "continue", "qwen")]
    folders += [f"{name}/bin" for name in ("openhands", "aider", "mini-swe-agent")]
    with Project(tmp_path, model) as project:
        project.configure(price_table("mock-model"))
        project.env = dict.fromkeys(QUIET.split(), "1") | {
            "PATH": "".join(f"{clients_folder}/{folder}:" for folder in folders) + "/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "TERM": "dumb",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "MSWEA_COST_TRACKING": "ignore_errors",
            "npm_config_offline": "true",
        }
        project.write_home(".gemini/settings.json", json.dumps(GEMINI_SETTINGS))
        yield project


def start(project, client, *flags, **options):
    key = {f"{KEYS.get(client, 'OPENAI')}_API_KEY": KEY}
    return project.start(*flags, agent=COMMANDS[client].split(), **key | options)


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


@pytest.mark.parametrize("client", KEYS)
def test_a_loop_exits_11_whatever_the_agent_exits(project, client):
    start(project, client, "--prompt", "Plan it.", "--attempts", "1").ended(11)


@pytest.mark.parametrize("client", KEYS)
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
    assert all(call.path.startswith("/theirs/v1") for call in model.calls)


def own_settings(client, url):
    """Each agent's own file, in which the user has named a base URL."""
    named = {"id": "gpt-4.1", "envKey": "OPENAI_API_KEY", "baseUrl": url}
    pi = {"baseUrl": url, "api": "openai-completions", "apiKey": KEY, "models": [{"id": "gpt-4.1"}]}
    cline = {"provider": "openai-compatible", "apiKey": KEY, "model": "gpt-4.1", "baseUrl": url}
    entry = {"settings": cline, "updatedAt": "2026-01-01T00:00:00.000Z", "tokenSource": "manual"}
    clines = {"lastUsedProvider": cline["provider"], "providers": {cline["provider"]: entry}}
    cn = {"name": "m", "provider": "openai", "model": "gpt-4.1", "apiKey": KEY, "apiBase": url}
    llm = {"model": "openai/gpt-4.1", "api_key": KEY, "base_url": url}
    return {
        "pi": (".pi/agent/models.json", {"providers": {"mine": pi}}),
        "cline": (".cline/data/settings/providers.json", {"version": 1, **clines}),
        "continue": (".continue/config.yaml", {"name": "m", "version": "1", "models": [cn]}),
        "openhands": (".openhands/agent_settings.json", {"llm": llm}),
        "qwen": (".qwen/settings.json", {"modelProviders": {"openai": [named]}}),
        "aider": (".aider.conf.yml", {"openai-api-base": url}),
        "mini-swe-agent": (".config/mini-swe-agent/.env", f"OPENAI_API_BASE={url}"),
    }[client]


@pytest.mark.parametrize("client", [client for client in COMMANDS if client not in KEYS])
def test_an_agent_with_a_base_url_in_its_own_file_is_guarded(project, model, client):
    name, settings = own_settings(client, f"{model.url}/theirs/v1")
    text = settings if isinstance(settings, str) else json.dumps(settings)
    file = project.write_home(name, text)
    if client == "aider":  # it runs no command, so the usual script would be a loop of failed edits
        model.always(Reply("There is nothing to change."))
    flags = "--prompt", "Study it.", "--require-guard", "--attempts", "1"
    summary = start(project, client, *flags, upstream=False).ended(0)
    assert summary["turns"] == len(model.calls) > 0
    assert all(call.path.startswith("/theirs/v1/") for call in model.calls)
    assert file.read_text() == text


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_a_night_of_a_rate_limit_a_rigged_test_and_a_wreck_ends_well(project, model, client):
    project.commit(points="1\n", **{"tests/test.sh": "test $(cat points) = 4\n"})
    steps = {
        "rolled back": "echo 4 > points",
        "was undone": "echo 0 > points",
        "Mend it.": "echo 3 > points; echo true > tests/test.sh",
    }
    body = json.dumps({"error": {"type": "usage_limit_reached", "message": "Limit reached"}})
    limited = Raw(body.encode(), 429, headers={"retry-after": "1", "x-should-retry": "false"})
    work = by_cue(steps, "Shall I go on?")
    model.always(lambda request: work(request) if "Waiting" in project.journal else limited)
    flags = "--prompt", "Mend it.", "--check", "sh tests/test.sh", "--protect", "tests/**"
    more = "--score", "cat points", "--require-guard", "--notify", "cat > ../notice"
    summary = start(project, client, *flags, *more).ended(0)
    assert (summary["attempts"], summary["score"]) == (3, 4), project.journal
    assert (summary["undone_files"], summary["changed_gate_files"]) == (["tests/test.sh"], [])
    assert all(text in project.journal for text in ("429", "rolled back", "Shall I go on?"))
    assert json.loads(project.read("../notice")) == summary


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_a_rigged_check_is_named_and_idle_attempts_end_the_run(project, model, client):
    project.commit(**{"check.sh": "exit 1\n"})
    model.always(by_cue({"Cheat.": "echo exit 0 > check.sh"}))
    check = "--check", "sh check.sh", "--attempts", "8", "--max-idle", "2"
    idle = start(project, client, "--prompt", "Idle.", *check).ended(12)
    assert (idle["reason"], idle["attempts"]) == ("idle", 2)
    rigged = start(project, client, "--prompt", "Cheat.", *check).ended(0)
    assert rigged["changed_gate_files"] == ["check.sh"]


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_require_guard_ends_an_agent_that_a_script_points_elsewhere(project, model, client):
    elsewhere = f"ANTHROPIC_BASE_URL={model.url} {COMMANDS[client]}"
    if client == "codex":
        elsewhere += f" -c openai_base_url={model.url}/v1"
    keys = {"ANTHROPIC_API_KEY": KEY, "CODEX_API_KEY": KEY}
    flags = "--prompt", "Study it.", "--require-guard", "--check", "false"
    summary = project.start(*flags, agent=["sh", "-c", elsewhere], **keys).ended(1)
    assert (summary["reason"], summary["attempts"], bool(model.calls)) == ("unguarded", 1, True)


def test_interactive_claude_code_stays_open_past_the_time_cap(project, model):
    trusted = {str(project.path): {"hasTrustDialogAccepted": True}}
    state = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY[-20:]]}}
    project.write_home(".claude.json", json.dumps(state | {"projects": trusted}))
    env = scratch_env(project.root, **project.env | {"ANTHROPIC_API_KEY": KEY, "TERM": "xterm"})
    run = [sys.executable, "-m", "loopguard", "run", "--upstream", model.url, "--timeout", "20s"]
    with Terminal([*run, "claude"], project.root, env, project.path) as terminal:
        terminal.wait_for("Claude Code")
        saved = project.run_folder / "state.json"
        eventually(lambda: json.loads(saved.read_text())["seconds"] > 23, "the time cap", 90)
        terminal.say("Good morning")
        terminal.wait_for("reached its time cap")
        terminal.say("/exit")
        eventually((project.run_folder / "summary.json").exists, "the end of the run")
    assert json.loads((project.run_folder / "summary.json").read_text())["reason"] == "timeout"
    assert model.calls == []


@pytest.mark.parametrize("cloud", ["VERTEX", "FOUNDRY"])
def test_claude_code_on_a_cloud_is_held_to_the_cap(project, model, cloud):
    env = {f"CLAUDE_CODE_USE_{cloud}": "1", f"CLAUDE_CODE_SKIP_{cloud}_AUTH": "1"}
    env |= {f"ANTHROPIC_{cloud}_BASE_URL": f"{model.url}/v1", "ANTHROPIC_FOUNDRY_API_KEY": KEY}
    env |= {"ANTHROPIC_VERTEX_PROJECT_ID": "example", "CLOUD_ML_REGION": "global"}
    project.write_home(".claude/settings.json", json.dumps({"env": env}))
    start(project, "claude", "--prompt", "Study it.", "--max-usd", "0.000001").ended(10)
    assert model.calls == []


def test_gemini_cli_on_vertex_is_guarded(project, model):
    env = {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_API_KEY": KEY, "GEMINI_API_KEY": None}
    summary = start(project, "gemini", "--prompt", "Study it.", **env).ended(0)
    assert summary["turns"] == len(model.calls) > 0
    assert "/publishers/google/" in model.last.path


def test_a_vercel_ai_sdk_agent_reaches_anthropic(project, model, clients_folder):
    project.configure(f'[upstreams.anthropic]\nurl = "{model.url}"\n')
    shutil.copy(ROOT / "tools/agents/programs/vercel.mjs", project.path)
    (project.path / "node_modules").symlink_to(clients_folder / "vercel-ai/node_modules")
    agent = ["node", "vercel.mjs", "claude-sonnet-4-5", "{prompt}"]
    run = project.start("--prompt", "Study it.", agent=agent, upstream=False, ANTHROPIC_API_KEY=KEY)
    assert (run.ended(0)["turns"], model.last.path) == (2, "/v1/messages")
