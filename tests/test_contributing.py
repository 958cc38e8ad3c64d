"""The recipes in CONTRIBUTING.md work when they are followed to the letter."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support import CHAT, MODEL, Agent, Raw, eventually, loopguard

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|diff)\n# (\S+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """The environment of a copy of the package with every recipe applied."""
    copy = tmp_path_factory.mktemp("recipes")
    shutil.copytree(ROOT / "loopguard", copy / "loopguard")
    for language, name, block in BLOCK.findall((ROOT / "CONTRIBUTING.md").read_text()):
        if language == "python":
            (copy / name).write_text(block)
            continue
        text = (copy / name).read_text()
        for hunk in block.split("@@\n"):
            old, new = (
                "\n".join(line[1:] for line in hunk.splitlines() if line[0] in kept)
                for kept in (" -", " +")
            )
            assert text.count(old) == 1, (name, old)
            text = text.replace(old, new)
        (copy / name).write_text(text)
    return {"PYTHONPATH": str(copy)}


def test_an_api_a_policy_and_a_sink(extended, launch, provider):
    proxy = launch("--max-usd", "1", env=extended, cold=True)
    provider.script(Raw(b'{"usage": {"prompt_tokens": 1000, "total_tokens": 1000}}'))
    agent = Agent(proxy, CHAT)
    assert agent.post({"model": MODEL, "query": "needle"}, "/v1/rerank").status == 200
    assert proxy.settled(agent.session)["usd"] == 0.003
    eventually(lambda: f"{MODEL} cost 3000000 nanodollars" in proxy.output, "the sink's line")
    refused = Agent(proxy, CHAT, model="gpt-9-preview").post()
    assert (refused.status, refused.reason) == (403, "preview")


def test_an_agent(extended, provider, tmp_path):
    (agent := tmp_path / "acme").write_text('#!/bin/sh\necho "$@" > arguments.txt\n')
    agent.chmod(0o755)
    command = ("run", "--upstream", provider.url, "--max-usd", "1", "--", agent)
    loopguard(*command, folder=tmp_path, env=extended, cold=True)
    assert re.match(
        r"--endpoint http://127\.0\.0\.1:\d+/s/", (tmp_path / "arguments.txt").read_text()
    )
