"""The run's own hop between the agent and its LoopGuard changes nothing."""

import httpx
import pytest

from tests.support import APIS, CHAT, MODEL, Gate, Raw, Reply, eventually


def test_bytes_errors_cuts_and_refusals_pass_as_they_are(project, provider, proxy):
    agent = ["sh", "-c", "echo $LOOPGUARD_URL > draft; mv draft url; sleep 300"]
    project.start("--server", proxy.url, "--goal", "It is heard.", agent=agent)
    eventually((project.path / "url").exists, seconds=90)
    with httpx.Client(base_url=project.read("url").strip(), trust_env=False, timeout=60) as http:

        def call(api, reply, size=1):
            provider.script(reply)
            body = api.request(MODEL, "Be brief.", [api.user("é" * size)], True, 100, True)
            body |= {"stream_options": {"include_usage": True}} if api is CHAT else {}
            headers = {**api.headers(), "x-unknown": "kept"}
            return http.stream("POST", api.path(MODEL, True), json=body, headers=headers)

        for api in APIS:
            gate = Gate()
            with call(api, Reply("Hello there.", gate=gate, gate_after=1), 2**20) as reply:
                chunks = reply.iter_raw()
                first = next(chunks)  # while the provider still holds the rest
                gate.open()
                assert first + b"".join(chunks) == provider.last.sent
            assert provider.last.raw == reply.request.content
            assert provider.last.headers["x-unknown"] == "kept"
            assert reply.headers["x-loopguard-action"] == "allow"
            assert not [name for name in provider.last.headers if "loopguard" in name.lower()]

        with call(CHAT, Reply("Packed.", encoding="gzip")) as reply:
            assert b"".join(reply.iter_raw()) == provider.last.sent
        with call(CHAT, Raw(b"slow down", 429, headers={"retry-after": "7"})) as reply:
            assert (reply.status_code, reply.read()) == (429, b"slow down")
            assert reply.headers["retry-after"] == "7"
        with call(CHAT, Reply("Hello.", cut_after=1)) as reply, pytest.raises(httpx.TransportError):
            reply.read()
        upgrade = {"connection": "upgrade", "upgrade": "websocket"}
        assert http.get("/v1/responses", headers=upgrade).status_code == 426
