"""Real Codex on a ChatGPT login, Gemini CLI on a Google login, and an agent on Vercel's AI SDK.

Every credential is made up, and each agent runs in a scratch home with no network but loopback.
"""

import base64
import functools
import json
import subprocess
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from loopguard.wire import routes
from tests.agents.conftest import clients_folder  # noqa: F401
from tests.support import KEY, Call, Raw, Reply
from tests.support.apis import CHATGPT, CODE_ASSIST, MESSAGES, RESPONSES
from tests.support.checks import STOP_BY

from .streams import cut

pytestmark = pytest.mark.agents

PROMPT, ANSWER = "Find needle_xyz.", "It is not in this project."
VERCEL_AGENT = """
import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { execSync } from "node:child_process";
import { z } from "zod";

const [maker, prompt] = process.argv.slice(2);
const bash = tool({
  inputSchema: z.object({ command: z.string() }),
  execute: ({ command }) => execSync(`${command}; true`).toString() || "No output",
});
const model = maker === "openai" ? openai("gpt-5.4") : anthropic("claude-sonnet-4-5");
const onError = ({ error }) => { console.error(error); process.exitCode = 1; };
const result = streamText({ model, prompt, tools: { bash }, stopWhen: stepCountIs(30), onError });
console.log(await result.text);
"""


class Accounts(BaseHTTPRequestHandler):
    """The account lookup that Codex makes before its first call, and not through its base URL."""

    def do_GET(self):
        routing = {"workspace_backend_origin": "https://127.0.0.1"}
        account = {"id": "made-up", "account_routing_override": "NO_CONSTRAINT", **routing}
        self.send_response(200 if self.path.endswith("/accounts/check") else 404)
        self.end_headers()
        self.wfile.write(json.dumps({"accounts": [account]}).encode())


@functools.cache
def accounts_url():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Accounts)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/backend-api/"


def codex(clients, home, url):
    claims = {"chatgpt_account_id": "made-up", "chatgpt_plan_type": "pro"}
    parts = ({"alg": "none"}, {"exp": 2**32, "https://api.openai.com/auth": claims}, "made-up")
    token = b".".join(base64.urlsafe_b64encode(json.dumps(p).encode()).strip(b"=") for p in parts)
    tokens = dict.fromkeys(("id_token", "access_token", "refresh_token"), token.decode())
    login = {"auth_mode": "chatgpt", "tokens": tokens | {"account_id": "made-up"}}
    (home / ".codex").mkdir()
    login["last_refresh"] = datetime.now(UTC).isoformat()
    (home / ".codex/auth.json").write_text(json.dumps(login))
    (home / ".codex/config.toml").write_text(
        f'openai_base_url = "{url}/backend-api/codex"\nchatgpt_base_url = "{accounts_url()}"\n'
        'approval_policy = "never"\nsandbox_mode = "danger-full-access"\n'
        "check_for_update_on_startup = false\nanalytics.enabled = false\n"
    )
    return ["codex", "exec", "--skip-git-repo-check", PROMPT], {}


def gemini(clients, home, url):
    settings = {
        "security": {"auth": {"selectedType": "oauth-personal"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "model": {"disableLoopDetection": True},  # its own would quit, silently, before we do
    }
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").write_text(json.dumps(settings))
    env = {"GOOGLE_GENAI_USE_GCA": "true", "GOOGLE_CLOUD_ACCESS_TOKEN": KEY}
    env |= {"CODE_ASSIST_ENDPOINT": url, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    return ["gemini", "--yolo", "--model", "gemini-2.5-pro", "-p", PROMPT], env


def vercel(maker, suffix):
    def start(clients, home, url):
        (home / "node_modules").symlink_to(clients / "vercel-ai/node_modules")
        (home / "agent.mjs").write_text(VERCEL_AGENT)
        env = {f"{maker.upper()}_BASE_URL": url + suffix, f"{maker.upper()}_API_KEY": KEY}
        return ["node", home / "agent.mjs", maker, PROMPT], env

    return start


def claude(clients, home, url):
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, "DISABLE_AUTOUPDATER": "1"}
    env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    return ["claude", "-p", PROMPT, "--allowedTools", "Bash"], env


def codex_shell(command):
    return Call("exec", f"text(await tools.exec_command({json.dumps({'cmd': command})}))")


def shell(name):
    return lambda command: Call(name, {"command": command})


AGENTS = {
    "codex-chatgpt": (codex, CHATGPT, codex_shell),
    "gemini-google": (gemini, CODE_ASSIST, shell("run_shell_command")),
    "vercel-anthropic": (
        vercel("anthropic", ""),
        MESSAGES,
        shell("bash"),
    ),  # no /v1, as `run` sets it
    "vercel-openai": (vercel("openai", "/v1"), RESPONSES, shell("bash")),
    "claude": (claude, MESSAGES, shell("Bash")),
}
ON_LOGINS = [name for name in AGENTS if name != "claude"]


@pytest.fixture
def run_agent(clients_folder, tmp_path, launch):  # noqa: F811
    """Run an agent to its end under a cap, and return what it printed."""

    def run(name):
        proxy, home, project = launch("--max-usd", "5"), tmp_path / "home", tmp_path / "project"
        for folder in (home, project):
            folder.mkdir()
        command, env = AGENTS[name][0](clients_folder, home, proxy.url)
        env |= {"HOME": str(home), "TMPDIR": str(project), "NO_COLOR": "1", "DO_NOT_TRACK": "1"}
        env["PATH"] = f"{clients_folder}/node_modules/.bin:/usr/bin:/bin"
        done = subprocess.run(
            command, env=env, cwd=project, input="", capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    return run


@pytest.mark.parametrize("name", ON_LOGINS)
def test_a_task_is_finished_under_a_cap(run_agent, provider, tmp_path, name):
    _, api, call = AGENTS[name]
    provider.script(Reply(calls=[call("touch made.txt")]), Reply(ANSWER))
    assert ANSWER in run_agent(name) and (tmp_path / "project/made.txt").exists()
    assert [(each.api, each.status) for each in provider.calls] == [(api, 200)] * 2


@pytest.mark.parametrize("name", ON_LOGINS)
def test_a_loop_is_stopped(run_agent, provider, name):
    grep = AGENTS[name][2]("grep -rn needle_xyz .")
    provider.always(
        lambda request: Reply(calls=[grep]) if request.may_call_tools else Reply(ANSWER)
    )
    printed = run_agent(name)
    assert ANSWER in printed and "[LoopGuard]" in printed
    assert len(provider.calls) <= STOP_BY + 1 and {each.status for each in provider.calls} == {200}


CUT_AFTER = {"start": b"", "thinking": b"thinking_delta", "text": b"Let me", "call": b"touch"}
CUTS = [("claude", "thinking"), ("gemini-google", "text")]
CUTS += [(name, at) for name in ("claude", "codex-chatgpt") for at in ("start", "text", "call")]
CUTS += [("vercel-anthropic", "call"), ("vercel-openai", "text")]


@pytest.mark.parametrize(("name", "where"), CUTS)
def test_a_stream_ended_early_is_shown_and_neither_retried_nor_run(
    run_agent, provider, tmp_path, name, where
):
    line = "[LoopGuard] Cut short."
    call = AGENTS[name][2]("touch made.txt " + "; true" * 30)
    whole = Reply(
        "Let me look for it now.", [call], thinking="Hm, where?" if name == "claude" else None
    )

    def ended_early(request):
        provider.script(whole)
        api = routes.classify("POST", request.path, request.raw).api
        frames = api.framing.split(b"".join(provider.model.answer(request).chunks))
        end = next(at for at, frame in enumerate(frames) if CUT_AFTER[where] in frame)
        data = cut(api, api.framing, frames[: end + 1] if CUT_AFTER[where] else [], line)
        return Raw(data, content_type=api.framing.content_type)

    provider.always(ended_early)
    assert line in run_agent(name)
    assert len(provider.calls) == 1 and not (tmp_path / "project/made.txt").exists()
