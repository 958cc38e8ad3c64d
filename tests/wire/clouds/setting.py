"""The shared proxy's config, and agents that reach each cloud by its name."""

from tests.support import Agent, eventually

SERVER_KEY, SERVER_SECRET, SERVER_TOKEN = "MADEUPSERVERKEY", "made-up-secret", "made-up-token"
AWS_ENV = {
    "AWS_ACCESS_KEY_ID": SERVER_KEY,
    "AWS_SECRET_ACCESS_KEY": SERVER_SECRET,
    "AWS_SESSION_TOKEN": SERVER_TOKEN,
    "AWS_EC2_METADATA_DISABLED": "true",
}
CONFIG = """
price_date = "2026-08-22T12:00:00Z"

[upstreams.azure]
url = "{url}"
[upstreams.vertex]
url = "{url}"
[upstreams.bedrock]
url = "{url}"
[upstreams.ollama]
url = "{url}"
[upstreams.gateway]
url = "{url}"
[upstreams.signed]
url = "{url}"
aws_sign = true

[prices."team-chat"]
like = "gpt-4o"
[prices."abc123profile"]
like = "us.amazon.nova-pro-v1:0"

[[approvals]]
match = "rm -rf"
action = "deny"
reason = "never that"
[[approvals]]
match = "git push"
"""
UPSTREAMS = {
    "azure": "/azure",
    "vertex-gemini": "/vertex",
    "vertex-claude": "/vertex",
    "converse": "/bedrock",
    "bedrock-claude": "/bedrock",
    "ollama": "/ollama",
}


def agent_for(proxy, api, caps="", **options):
    headers = {"x-loopguard-caps": caps} if caps else {}
    options.setdefault("prefix", UPSTREAMS[api.name])
    return Agent(proxy, api, headers=headers | options.pop("headers", {}), **options)


def approve(proxy, session):
    def pending():
        return [a for a in proxy.admin("GET", "/api/approvals").json() if session in a.values()]

    [approval] = eventually(pending, "an approval")
    assert proxy.admin("POST", f"/api/approvals/{approval['id']}/approve").is_success
