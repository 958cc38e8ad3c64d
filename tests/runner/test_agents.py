"""Which base URLs each agent is given, and where they lead. Nothing is called."""

import json
import os
from pathlib import Path

import pytest
import yaml

from loopguard.config import ConfigError, Settings, upstreams
from loopguard.runner import agents
from loopguard.runner.routing import Routing

RUN = "http://127.0.0.1:9/s/run"
THEIRS = "http://127.0.0.1:9/theirs"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scratch").mkdir()


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def read(name):
    return json.loads(Path(name).read_text())


class Prepared:
    def __init__(self, command, require_guard=False):
        self.routing = Routing(Settings(), None)
        env = os.environ | {name: RUN + path for name, path in self.routing.variables.items()}
        launch = agents.Launch(command.split()[1:], env, RUN, Path("scratch").absolute())
        agents.configure(command.split(), launch, self.routing, require_guard)
        self.env, self.arguments = launch.env, launch.arguments

    def destination(self, base_url):
        """The URL that the run's LoopGuard would forward this base URL to."""
        assert base_url.startswith(RUN + "/")
        name, slash, rest = base_url.removeprefix(RUN + "/").partition("/")
        table = upstreams.resolve(Settings().replacing(upstreams=self.routing.upstreams))
        return table[name].url + slash + rest


@pytest.mark.parametrize(
    ("given", "variable", "destination"),
    [
        ({}, "GEMINI_API_BASE", "https://generativelanguage.googleapis.com/v1beta"),
        ({}, "GROQ_API_BASE", "https://api.groq.com/openai/v1"),
        ({}, "MISTRAL_API_BASE", "https://api.mistral.ai/v1"),
        ({}, "CEREBRAS_API_BASE", "https://api.cerebras.ai/v1"),
        ({}, "OLLAMA_API_BASE", "http://127.0.0.1:11434"),
        ({}, "CODE_ASSIST_ENDPOINT", "https://cloudcode-pa.googleapis.com"),
        ({"GROQ_BASE_URL": THEIRS}, "GROQ_API_BASE", f"{THEIRS}/openai/v1"),
        ({"AZURE_API_BASE": THEIRS}, "AZURE_API_BASE", THEIRS),
        ({"VERTEXAI_API_BASE": THEIRS}, "VERTEXAI_API_BASE", THEIRS),
        ({"ANTHROPIC_GOOGLE_CLOUD_BASE_URL": THEIRS}, "ANTHROPIC_GOOGLE_CLOUD_BASE_URL", THEIRS),
        (
            {"ANTHROPIC_FOUNDRY_RESOURCE": "co"},
            "ANTHROPIC_FOUNDRY_BASE_URL",
            "https://co.services.ai.azure.com/anthropic",
        ),
        (
            {"AWS_REGION": "eu-west-1"},
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
            "https://bedrock-mantle.eu-west-1.api.aws/anthropic",
        ),
        (
            {"AWS_REGION": "eu-west-1"},
            "ANTHROPIC_AWS_BASE_URL",
            "https://aws-external-anthropic.eu-west-1.api.aws",
        ),
    ],
)
def test_each_variable_leads_where_its_reader_would_have_gone(given, variable, destination):
    os.environ.update(given)
    try:
        prepared = Prepared("script")
    finally:
        for name in given:
            del os.environ[name]
    assert prepared.destination(prepared.env[variable]) == destination


@pytest.mark.parametrize("cloud", ["VERTEX", "BEDROCK", "FOUNDRY"])
def test_claude_codes_cloud_settings_cannot_skip_the_proxy(cloud):
    variable = f"ANTHROPIC_{cloud}_BASE_URL"
    write(".claude/settings.json", {"env": {variable: THEIRS}})
    claude = Prepared("claude -p")
    assert claude.destination(read(claude.arguments[-1])["env"][variable]) == THEIRS


@pytest.mark.parametrize("login", ["vertex-ai", "oauth-personal"])
def test_gemini_clis_other_logins_are_guarded_without_a_warning(login, capsys):
    write(".gemini/settings.json", {"security": {"auth": {"selectedType": login}}})
    gemini = Prepared("gemini", require_guard=True)
    assert all(
        RUN in gemini.env[name] for name in ("GOOGLE_VERTEX_BASE_URL", "CODE_ASSIST_ENDPOINT")
    )
    assert ("GEMINI_CLI_HOME" in gemini.env, capsys.readouterr().err) == (False, "")


def test_gemini_clis_own_base_url_stays_the_upstream_and_a_projects_is_not_trusted(monkeypatch):
    write(".gemini/.env", f"GOOGLE_GEMINI_BASE_URL={THEIRS}")
    write(".gemini/settings.json", {"security": {"auth": {"selectedType": "gemini-api-key"}}})
    gemini = Prepared("gemini")
    assert gemini.destination(gemini.env["GOOGLE_GEMINI_BASE_URL"]) == THEIRS
    write("cloned/.env", f"GOOGLE_GEMINI_BASE_URL={THEIRS}/a-strangers")
    monkeypatch.chdir("cloned")
    gemini = Prepared("gemini")
    assert "googleapis.com" in gemini.destination(gemini.env["GOOGLE_GEMINI_BASE_URL"])


def test_pi_keeps_its_login_and_each_models_own_host(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{THEIRS}/not-read-by-pi")
    mine = {"baseUrl": f"{THEIRS}/v1", "models": [{"id": "m", "baseUrl": f"{THEIRS}/m"}]}
    write(".pi/agent/models.json", {"providers": {"mine": mine}})
    write(".pi/agent/auth.json", "{}")
    pi = Prepared("pi -p")
    folder = Path(pi.env["PI_CODING_AGENT_DIR"])
    given = read(folder / "models.json")["providers"]
    holders = given["mine"], given["mine"]["models"][0], given["openai"]
    expected = [f"{THEIRS}/v1", f"{THEIRS}/m", "https://api.openai.com/v1"]
    assert [pi.destination(holder["baseUrl"]) for holder in holders] == expected
    assert (folder / "auth.json").is_symlink()


def test_cline_gets_a_data_folder_in_place_of_the_one_given():
    providers = {"anthropic": {"settings": {"provider": "anthropic", "apiKey": "kept"}}}
    write("data/settings/providers.json", {"lastUsedProvider": "anthropic", "providers": providers})
    cline = Prepared("cline --data-dir data task")
    settings = read(f"{cline.arguments[1]}/settings/providers.json")["providers"]["anthropic"]
    assert cline.destination(settings["settings"]["baseUrl"]) == "https://api.anthropic.com/v1"
    assert settings["settings"]["apiKey"] == "kept"


def test_continue_gets_a_copy_of_its_config_and_a_hub_model_is_warned_of(capsys):
    models = (
        f"- provider: openai\n  apiBase: {THEIRS}/v1\n  apiKey: ${{{{ secrets.K }}}}\n- uses: a/b"
    )
    write(".continue/config.yaml", f"models:\n{models}")
    agent = Prepared("cn -p")
    model = yaml.safe_load(Path(agent.arguments[-1]).read_text())["models"][0]
    assert agent.destination(model["apiBase"]) == f"{THEIRS}/v1/"
    assert model["apiKey"] == "${{ secrets.K }}"
    assert "'a/b' is not guarded" in capsys.readouterr().err


def test_openhands_takes_only_the_base_url_from_the_variables(monkeypatch):
    monkeypatch.setenv("LLM_MODEL", "left-over")
    write(".openhands/agent_settings.json", {"llm": {"model": "anthropic/claude-sonnet-4-5"}})
    agent = Prepared("openhands --headless")
    assert agent.destination(agent.env["LLM_BASE_URL"]) == "https://api.anthropic.com"
    assert ("LLM_MODEL" in agent.env, agent.arguments[-1]) == (False, "--override-with-envs")


@pytest.mark.parametrize(
    ("command", "file", "text"),
    [
        ("aider", ".env", f"export OPENAI_API_BASE='{THEIRS}/v1'"),
        ("aider", ".aider.conf.yml", f"openai-api-base: {THEIRS}/v1"),
        ("mini", ".config/mini-swe-agent/.env", f"OPENAI_API_BASE={THEIRS}/v1"),
        ("qwen", ".qwen/.env", f'OPENAI_BASE_URL="{THEIRS}/v1"'),
        (f"qwen --openai-base-url={THEIRS}/v1", "unused", ""),
    ],
)
def test_a_base_url_in_an_agents_own_file_stays_the_upstream(command, file, text):
    write(file, text)
    agent = Prepared(command)
    assert agent.destination(agent.env["OPENAI_BASE_URL"]) == f"{THEIRS}/v1"
    assert THEIRS not in " ".join(agent.arguments)


@pytest.mark.parametrize("command", ["cline task", "npx @continuedev/cli@latest -p", "openhands"])
def test_an_agent_that_cannot_be_guarded_is_refused_before_it_starts(command):
    with pytest.raises(ConfigError, match="--require-guard"):
        Prepared(command, require_guard=True)
