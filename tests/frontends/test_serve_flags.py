"""`serve --tls-cert`, and `--intercept` where mitmproxy is missing."""

import importlib.util
import ssl
from types import SimpleNamespace

import httpx
import pytest
from cryptography.hazmat.primitives import serialization as pem

from loopguard.config import ConfigError
from loopguard.frontends.tls import server_context
from tests.support import MESSAGES, Agent, Proxy, loopguard

from .certificates import Certificates


def test_agents_are_served_over_tls(provider, certificates, tmp_path):
    flags = "--tls-cert", certificates.cert, "--tls-key", certificates.key
    roots = ssl.create_default_context(cafile=certificates.ca)
    with (
        Proxy(tmp_path, provider.url, *flags) as proxy,
        httpx.Client(verify=roots, trust_env=False) as http,
    ):
        assert proxy.url.startswith("https://")
        agent = Agent(SimpleNamespace(url=proxy.url, http=http), MESSAGES, stream=True)
        assert agent.ask().text == "Hello there."
        assert proxy.session(agent.session)["turns"] == 1


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("", "\r\n"), ("\ufeff", "\n")])
def test_one_file_may_hold_both_as_any_editor_saves_it(certificates, tmp_path, start, newline):
    both = tmp_path / "both.pem"
    text = start + certificates.cert.read_text() + certificates.key.read_text()
    both.write_text(text, "utf-8", newline=newline)
    assert server_context(both, None) is not None


def test_unusable_files_are_named_with_the_cause(certificates, tmp_path):
    cert, key, locked = certificates.cert, certificates.key, tmp_path / "locked.pem"
    locked.write_bytes(
        pem.load_pem_private_key(key.read_bytes(), None).private_bytes(
            pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.BestAvailableEncryption(b"made-up")
        )
    )
    for files, cause in [
        ((None, key), "needs --tls-cert"),
        ((tmp_path / "absent.pem", key), "absent.pem: No such file"),
        ((key, cert), "holds no certificate"),
        ((cert, None), "holds no private key"),
        ((cert, Certificates(tmp_path).key), "is not the key of"),
        ((cert, locked), "passphrase"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            server_context(*files)


@pytest.mark.skipif(importlib.util.find_spec("mitmproxy") is not None, reason="it is installed")
def test_without_mitmproxy_the_flag_says_what_to_install(provider, tmp_path):
    done = loopguard("serve", "--intercept", "--upstream", provider.url, folder=tmp_path)
    assert done.returncode == 2
    assert "loopguard-proxy[intercept]" in done.stderr
