"""Whose AWS credentials a call goes out with, and who may borrow the server's."""

import asyncio

import boto3
import pytest
from botocore.exceptions import ClientError

from loopguard.config.upstreams import Signing, Upstream
from loopguard.guard import sigv4
from tests.frontends.certificates import Certificates
from tests.support import MODEL, stuck
from tests.support.apis import CONVERSE
from tests.wire.clouds.sdks import CLIENT_KEY, Boto3Converse, bedrock_client
from tests.wire.clouds.setting import AWS_ENV, SERVER_KEY, SERVER_SECRET, SERVER_TOKEN, agent_for
from tests.wire.clouds.sigv4 import verified

ARN = "arn:aws:bedrock:eu-west-1:000000000000:application-inference-profile/abc123profile"
HELLO = {"modelId": MODEL, "messages": [CONVERSE.user("Hello.")]}


def signer(request):
    return verified(request, SERVER_SECRET)


def test_every_call_of_a_boto3_stream_is_signed_anew_after_our_edits(proxy, provider):
    provider.always(stuck)
    Boto3Converse(f"{proxy.url}/signed", stream=True, model=ARN).run()
    assert provider.last.notes and "%3A" in provider.last.target
    for request in provider.requests:
        assert signer(request) == (SERVER_KEY, "eu-west-1", "bedrock")  # the client's region
        assert request.headers["x-amz-security-token"] == SERVER_TOKEN
        assert CLIENT_KEY not in str(request.headers)
    provider.last.raw += b" "
    assert signer(provider.last) is None
    assert SERVER_SECRET not in proxy.output and SERVER_TOKEN not in proxy.output


def test_routes_that_cost_nothing_are_signed_too(proxy, provider):
    client = bedrock_client(f"{proxy.url}/signed")
    with pytest.raises(ClientError, match="404"):
        client.list_async_invokes(statusEquals="Completed", maxResults=5, nextToken="a/b+c=")
    assert signer(provider.last)


def test_calls_signed_one_by_one_are_still_one_session(proxy, provider):
    client = bedrock_client(f"{proxy.url}/signed", access_key="MADEUPPOOLKEY")
    replies = [client.converse(modelId=MODEL, messages=[CONVERSE.user(word)]) for word in "ab"]
    assert len({r["ResponseMetadata"]["HTTPHeaders"]["x-loopguard-session"] for r in replies}) == 1


def test_a_bearer_key_is_passed_through_where_others_are_signed(proxy, provider):
    agent_for(proxy, CONVERSE, prefix="/signed", key="made-up-bedrock-key").ask()
    assert provider.last.headers["authorization"] == "Bearer made-up-bedrock-key"
    assert "x-amz-security-token" not in provider.last.headers


def test_a_signature_for_our_address_is_refused_with_the_fix(proxy, provider):
    with pytest.raises(ClientError, match=r"\[upstreams.bedrock\]\naws_sign = true") as raised:
        bedrock_client(f"{proxy.url}/bedrock").converse(**HELLO)
    assert raised.value.response["Error"]["Code"] == "ValidationException"
    assert raised.value.response["ResponseMetadata"]["RetryAttempts"] == 0
    assert not provider.requests


def test_a_signature_for_the_upstream_passes_until_an_edit_would_break_it(proxy, provider):
    provider.always(stuck)
    signature = (
        f"AWS4-HMAC-SHA256 Credential={CLIENT_KEY}/20260101/eu-west-1/bedrock/aws4_request, "
        "SignedHeaders=content-type;host, Signature=00"
    )
    headers = {"authorization": signature, "host": provider.url.removeprefix("http://")}
    agent = agent_for(proxy, CONVERSE, headers=headers)
    *passed, refused = agent.run()
    assert [call.headers["authorization"] for call in provider.calls] == [signature] * len(passed)
    assert passed and (refused.status, refused.reason) == (400, "signature")
    assert "aws_sign = true" in refused.error
    assert proxy.settled(agent.session)["usd"] == pytest.approx(provider.usd)


def test_without_any_region_the_call_says_where_to_set_one(proxy, provider):
    agent = agent_for(proxy, CONVERSE, prefix="/signed")
    del agent.headers["authorization"]
    assert "aws_region" in agent.ask().error
    assert not provider.requests


def test_a_web_page_cannot_borrow_the_credentials(proxy, provider):
    agent = agent_for(proxy, CONVERSE, prefix="/signed", headers={"origin": "https://example.com"})
    del agent.headers["authorization"]
    assert (agent.ask().status, provider.requests) == (401, [])


def test_with_keys_in_force_only_a_key_borrows_the_credentials(launch, provider):
    config = f"""
    [upstreams.bedrock]
    url = "{provider.url}"
    aws_sign = true
    aws_region = "us-west-2"
    [upstreams.no-login]
    url = "{provider.url}"
    aws_sign = true
    aws_profile = "absent"
    [upstreams.by-key]
    url = "{provider.url}"
    api_key_env = "BEDROCK_KEY"
    """
    proxy = launch(config=config, env={**AWS_ENV, "BEDROCK_KEY": "made-up-bedrock-key"})
    key = proxy.cli("keys", "create", "--team", "platform").stdout.strip()
    for access_key in (CLIENT_KEY, key[:-1] + "x"):
        client = bedrock_client(f"{proxy.url}/bedrock", access_key)
        for call in (lambda c=client: c.converse(**HELLO), client.list_async_invokes):
            with pytest.raises(ClientError, match="LoopGuard key"):
                call()
    assert not provider.requests

    bedrock_client(f"{proxy.url}/bedrock", access_key=key).converse(**HELLO)
    agent_for(proxy, CONVERSE, key=key).ask()
    assert [signer(call) for call in provider.calls] == [(SERVER_KEY, "us-west-2", "bedrock")] * 2
    bedrock_client(f"{proxy.url}/by-key", access_key=key).converse(**HELLO)
    assert provider.last.headers["authorization"] == "Bearer made-up-bedrock-key"
    assert not any(key in str(call.headers) for call in provider.calls)

    agent = agent_for(proxy, CONVERSE, key=key, prefix="/no-login")
    agent.headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={key}/20260101/eu-west-1/bedrock/aws4_request, "
        "SignedHeaders=host, Signature=00"
    )
    answer = agent.ask()
    assert (answer.status, answer.reason, len(provider.calls)) == (502, "signature", 3)
    assert "ProfileNotFound" in answer.error
    assert proxy.settled(answer.session)["usd"] == 0


def test_boto3_sends_a_bearer_key_over_tls(launch, provider, tmp_path, monkeypatch):
    files = Certificates(tmp_path)
    config = f'[upstreams.bedrock]\nurl = "{provider.url}"'
    proxy = launch("--tls-cert", files.cert, "--tls-key", files.key, config=config, env=AWS_ENV)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", CLIENT_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "made-up-bedrock-key")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(files.ca))
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", f"{proxy.url}/bedrock")
    client = boto3.Session().client("bedrock-runtime", region_name="eu-west-1")
    assert client.meta.endpoint_url.startswith("https://127.0.0.1:")
    *_, last = client.converse_stream(**HELLO)["stream"]
    assert last["metadata"]["usage"]["outputTokens"] == provider.last.usage.output
    assert provider.last.headers["authorization"] == "Bearer made-up-bedrock-key"


def test_a_rewritten_credentials_file_is_read_again(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file := tmp_path / "credentials"))
    monkeypatch.setattr(sigv4, "_FILE_SECONDS", 0)
    upstream = Upstream(
        "b", "http://127.0.0.1:9", "aws", None, Signing("agents", True), "eu-west-1"
    )
    for key in ("MADEUPFIRST", "MADEUPSECOND"):
        file.write_text(f"[agents]\naws_access_key_id = {key}\naws_secret_access_key = made-up\n")
        headers = asyncio.run(sigv4.sign(upstream, "POST", upstream.url, [], b"{}"))
        assert f"Credential={key}/" in dict(headers)["authorization"]
