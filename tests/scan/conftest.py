import json
from types import SimpleNamespace

import pytest
import typer
from typer.testing import CliRunner

from loopguard.cli.errors import explained
from loopguard.cli.scan import scan as command


@pytest.fixture
def scan(tmp_path, monkeypatch):
    """`scan(content, *flags)` scans a file of that content; `rows` is its JSON output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    app = typer.Typer()
    app.command()(explained()(command))

    def run(content, *arguments):
        if content is not None:
            data = content if isinstance(content, bytes) else content.encode()
            (tmp_path / "log.jsonl").write_bytes(data)
            arguments = ("log.jsonl", *arguments)
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        rows = list(map(json.loads, done.stdout.splitlines())) if "--json" in arguments else None
        return SimpleNamespace(code=done.exit_code, out=done.stdout, err=done.stderr, rows=rows)

    return run
