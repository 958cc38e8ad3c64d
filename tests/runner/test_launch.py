"""What the agent is given, and where its calls go."""

import json
import sys
import tomllib

import pytest

from tests.support import CHAT, Agent, Reply, new_id

from .harness import DONE, LIGHT_AGENT, bash, busy

# Stands in for a known agent: shows what it was given, and calls the base URL that it would use.
STAND_IN = """
import json, os, sys, urllib.request
arguments, env = sys.argv[1:], dict(os.environ)
name = os.path.basename(sys.argv[0])
if name == "claude":
    settings = json.load(open(arguments[-1]))
    url = settings["env"]["ANTHROPIC_BASE_URL"] + "/v1"
elif name == "codex":
    settings, url = None, json.loads(arguments[-1].partition("=")[2])
else:
    settings = json.loads(env["OPENCODE_CONFIG_CONTENT"])
    url = settings["provider"]["company"]["options"]["baseURL"]
urllib.request.urlopen(url + "/models").read()
print(json.dumps([arguments, settings]))
"""


def stand_in(project, name):
    project.write(name, f"#!{sys.executable} -S{STAND_IN}")
    (project.path / name).chmod(0o755)
    return f"./{name}"


def test_an_agent_that_skips_the_proxy_is_called_out_and_gets_no_admin_token(project):
    secrets = {"LOOPGUARD_ADMIN_TOKEN": "the-admin-token", "SERVICE_KEY": "plain-words"}
    flags = "--check", "env > check.env; echo $SERVICE_KEY; false", "--attempts", "1"
    run = project.start(*flags, agent=["env"], HTTP_PROXY="http://127.0.0.1:9", **secrets)
    assert run.ended(12)["unguarded"]
    assert "WARNING: no call came through the proxy" in run.stderr
    assert "the-admin-token" not in run.stdout + run.stderr + project.read("check.env")
    assert "plain-words" not in project.journal + run.stderr
    env = dict(line.split("=", 1) for line in run.stdout.splitlines())
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
        assert env[name].startswith(env["LOOPGUARD_URL"] + "/")
    assert env["NO_PROXY"] == "127.0.0.1"


@pytest.mark.parametrize("base", ["/gateway/v1", "/api/v4"])
def test_a_base_url_that_the_user_had_stays_the_upstream(project, provider, base):
    project.configure(f'[upstreams.openai]\nurl = "{provider.url}/configured"\n')
    run = project.start(upstream=False, OPENAI_BASE_URL=f"{provider.url}{base}/")
    assert run.ended(0)["turns"] == 1
    assert provider.last.path == f"{base}/chat/completions"


def test_claude_codes_own_settings_are_kept_and_cannot_skip_the_proxy(project, provider):
    project.configure(f'[upstreams.anthropic]\nurl = "{provider.url}/configured"\n')
    text = json.dumps({"env": {"ANTHROPIC_BASE_URL": f"{provider.url}/theirs"}})
    file = project.write_home(".claude/settings.json", text)
    agent = [stand_in(project, "claude"), "-p", "{prompt}", "--settings", '{"model": "opus"}']
    run = project.start("--prompt", "Work.", agent=agent, upstream=False)
    run.ended(0)
    arguments, settings = json.loads(run.stdout)
    assert (arguments[:2], settings["model"]) == (["-p", "Work."], "opus")
    assert "/s/run-" in settings["env"]["ANTHROPIC_BASE_URL"]
    assert (provider.last.path, file.read_text()) == ("/theirs/v1/models", text)


def test_codexs_own_provider_is_kept_and_pointed_at_the_proxy(project, provider):
    project.configure(f'[upstreams.openai]\nurl = "{provider.url}/configured"\n')
    text = f'model_provider = "co"\n[model_providers.co]\nbase_url = "{provider.url}/theirs/v1"'
    project.write_home(".codex/config.toml", text)
    run = project.start(agent=["env", "A=b", stand_in(project, "codex"), "exec"], upstream=False)
    run.ended(0)
    override = tomllib.loads(json.loads(run.stdout)[0][-1])
    assert "/s/run-" in override["model_providers"]["co"]["base_url"]
    assert provider.last.path == "/theirs/v1/models"


def test_opencodes_own_provider_is_kept_and_pointed_at_the_proxy(project, provider):
    project.configure(f'[upstreams.openai]\nurl = "{provider.url}/configured"\n')
    text = '{// mine\n"provider": {"company": {"options": {"baseURL": "{env:AT}/theirs/v1",}}}}'
    project.write("opencode.jsonc", text)
    env = {"AT": provider.url, "OPENCODE_CONFIG_CONTENT": '{"share": "disabled"}'}
    run = project.start(agent=[stand_in(project, "opencode")], upstream=False, **env)
    run.ended(0)
    settings = json.loads(run.stdout)[1]
    assert "/s/run-" in settings["provider"]["company"]["options"]["baseURL"]
    assert (provider.last.path, settings["share"]) == ("/theirs/v1/models", "disabled")


@pytest.mark.parametrize(
    ("flags", "agent", "problem"),
    [
        ((), ["no-such-agent"], "was not found"),
        ((), ["echo", "{prompt}"], "give --prompt"),
        (("--attempts", "0"), ["true"], "--attempts"),
        (("--check", ""), ["true"], "--check: is blank"),
        (("--max-usd", "five"), ["true"], "--max-usd"),
        (("--max-usd", ""), ["true"], "--max-usd"),
        (("--tag", "a=b; c=d"), ["true"], "--tag: 'a=b; c=d' has a semicolon"),
        (("--tag", "a=" + "b" * 101), ["true"], "--tag"),
        (("--max-idle", "-1"), ["true"], "--max-idle"),
        (("--resume",), ["true"], "no run to resume"),
        (("--server", "http://127.0.0.1:9"), ["true"], "cannot be reached"),
        (("--prompt", "Work."), ["env", "claude"], "Put {prompt}"),
        (("--prompt", "Work."), ["env", "-i", "sh", "-c", "echo {prompt}"], "cannot stand there"),
    ],
)
def test_bad_usage_is_explained(project, flags, agent, problem):
    run = project.start(*flags, agent=agent).wait()
    assert (run.code, problem in run.stderr) == (2, True), run.stderr


def test_on_a_teams_server_a_run_can_only_tighten(project, provider, shared_proxy):
    team = shared_proxy("--max-turns", "3")
    provider.always(busy)
    assert project.start("--server", team.url, "--max-turns", "50").ended(10)["turns"] == 3
    flags = "--server", team.url, "--max-turns", "2"
    run = project.start(*flags).ended(10)
    assert run["turns"] == 2
    team.admin("POST", f"/api/sessions/{run['id']}/resume", json={"max_turns": 6})
    assert project.start(*flags, "--resume").ended(10)["turns"] == 6


def test_a_run_brings_its_key_to_a_server_that_wants_one(project, provider, launch):
    team = launch("--require-key")
    key = project.cli("keys", "create", "--team", "night", "--database", team.database).strip()
    refused = project.start("--server", team.url).wait()
    assert (refused.code, "LOOPGUARD_KEY" in refused.stderr) == (2, True)
    provider.script(DONE, Reply("YES"))
    summary = project.start("--server", team.url, "--goal", "Done.", LOOPGUARD_KEY=key).ended(0)
    assert (team.session(summary["id"])["team"], summary["turns"]) == ("night", 2)


def test_an_agent_cannot_leave_its_session_or_lose_the_journal(project, provider):
    provider.script(bash("rm -r .loopguard"))
    provider.always(busy)
    elsewhere = 'OPENAI_BASE_URL="${LOOPGUARD_URL%/*}/other/openai/v1" "$@"'
    run = project.start("--max-turns", "3", agent=["sh", "-c", elsewhere, "sh", *LIGHT_AGENT])
    assert run.ended(10)["turns"] == 3
    assert "## Attempt 1" in project.journal


def test_the_sessions_own_route_only_tightens(proxy, provider):
    session = new_id()
    url = f"{proxy.url}/s/{session}/loopguard"
    proxy.http.put(url, json={"max_usd": "$2", "phase": "plan", "phase_caps": {"max_turns": 1}})
    state = proxy.http.put(url, json={"max_usd": 9, "phase_caps": {"max_turns": 9}}).json()
    assert (state["max_usd"], state["phases"][0]["max_turns"]) == (2, 1)
    provider.always(busy)
    assert Agent(proxy, CHAT, session=session).run()[-1].reason == "max_turns"
    assert proxy.http.put(url, json={"state": "active"}).status_code == 400
    assert proxy.http.put(url, json={"max_usd": None}).json()["max_usd"] == 2


def test_an_ollama_host_that_the_user_had_stays_the_upstream(project, provider):
    call = "import os, urllib.request as r; r.urlopen(os.environ['OLLAMA_HOST'] + '/v1/models')"
    others = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL")
    run = project.start(
        agent=["sh", "-c", 'echo "$OLLAMA_HOST"; "$@"', "sh", sys.executable, "-Sc", call],
        upstream=False,
        OLLAMA_HOST=provider.url.removeprefix("http://"),
        **dict.fromkeys(others, f"{provider.url}/other"),
    )
    session = run.ended(0)["id"]
    assert run.stdout.strip().endswith(f"/s/{session}/ollama")


def test_a_teams_key_without_its_server_is_explained(project):
    run = project.start(OPENAI_API_KEY="lgk_" + "a" * 40).wait()
    assert (run.code, "--server" in run.stderr) == (2, True)


@pytest.mark.parametrize("after", [10, 990, 3990])
def test_a_secret_in_a_checks_output_is_masked_wherever_the_output_is_cut(project, proxy, after):
    check = f"echo $SERVICE_KEY; printf %{after}s x; false"
    flags = "--server", proxy.url, "--check", check, "--attempts", "2"
    run = project.start(*flags, agent=["true"], SERVICE_KEY="some-rather-plain-words")
    assert "words" not in run.ended(12)["detail"] + run.stderr + project.journal
