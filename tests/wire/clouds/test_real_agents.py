"""Real Claude Code on Bedrock and on Vertex, against a model that greps for ever."""

import pytest

from tests.agents.conftest import clients_folder, run_client  # noqa: F401
from tests.support import Call, Reply
from tests.support.apis import BEDROCK_CLAUDE, VERTEX_CLAUDE
from tests.wire.clouds.setting import AWS_ENV, SERVER_SECRET
from tests.wire.clouds.sigv4 import verified

pytestmark = pytest.mark.agents

BEDROCK = "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1 ANTHROPIC_BEDROCK_BASE_URL={url}/bedrock "
WAYS = {
    "sigv4": BEDROCK + "AWS_ACCESS_KEY_ID=MADEUPCLIENTKEY AWS_SECRET_ACCESS_KEY=made-up",
    "bearer": BEDROCK + "AWS_BEARER_TOKEN_BEDROCK=made-up-key",
    "vertex": "CLAUDE_CODE_USE_VERTEX=1 CLAUDE_CODE_SKIP_VERTEX_AUTH=1 CLOUD_ML_REGION=us-east5 "
    "ANTHROPIC_VERTEX_PROJECT_ID=example ANTHROPIC_VERTEX_BASE_URL={url}/vertex/v1",
}
NO_METADATA = " AWS_EC2_METADATA_DISABLED=true METADATA_SERVER_DETECTION=none"


def greps(request):
    grep = Call("Bash", {"command": "grep -rn needle_xyz ."})
    return Reply(calls=[grep]) if request.may_call_tools else Reply("I could not find it.")


@pytest.mark.parametrize("way", WAYS)
def test_claude_code_is_stopped(launch, provider, run_client, figure, way):  # noqa: F811
    provider.always(greps)
    config = f'[upstreams.vertex]\nurl = "{provider.url}"\n'
    config += f'[upstreams.bedrock]\nurl = "{provider.url}"\naws_sign = true\n'
    proxy = launch("--max-usd", "5", config=config, env=AWS_ENV)
    settings = (WAYS[way].format(url=proxy.url) + NO_METADATA).split()
    run = run_client("claude", proxy, CLIENT_ENV="\n".join(settings))
    assert "I could not find it." in run.output and "[LoopGuard]" in run.output, run.output
    calls = [call for call in provider.calls if call.json.get("tools")]
    figure("paid calls", f"{len(calls)}, and {len(provider.calls) - len(calls)} without tools")
    assert len(calls) <= 7 and all(call.status == 200 and call.stream for call in calls)
    assert {call.api for call in calls} == {VERTEX_CLAUDE if way == "vertex" else BEDROCK_CLAUDE}
    if way == "sigv4":
        assert all(verified(call, SERVER_SECRET) for call in calls)
    sessions = proxy.admin("GET", "/api/sessions").json()["sessions"]
    assert sum(s["input_tokens"] + s["output_tokens"] for s in sessions) == provider.tokens
