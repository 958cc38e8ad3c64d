"""Imports run one way, and the command line starts light."""

import ast
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "loopguard"
# Each may import only those before it.
LAYERS = (
    *("errors", "units", "text", "steps", "masking", "outbound", "providers"),
    *("wire", "loops", "spend", "config", "judge", "events", "store"),
    *("sessions", "policy", "sinks", "guard", "frontends", "admin", "server"),
    *("desk", "local", "runner", "scan", "demo", "cli", "__main__", "__init__"),
)
IO_MODULES = {"asyncio", "socket", "sqlalchemy", "aiohttp", "subprocess", "pathlib"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_imports_run_one_way():
    upward = [
        (str(path.relative_to(PACKAGE)), name)
        for path in PACKAGE.rglob("*.py")
        for name in imports(path)
        if name.startswith("loopguard.")
        and LAYERS.index(name.split(".")[1]) > LAYERS.index(layer(path))
    ]
    assert not upward


def test_the_lowest_packages_do_no_io():
    pure = [
        path
        for path in PACKAGE.rglob("*.py")
        if layer(path) in ("wire", "loops", "spend", "policy")
    ]
    assert not {name.split(".")[0] for path in pure for name in imports(path)} & IO_MODULES


def test_help_does_not_load_the_server():
    command = [sys.executable, "-X", "importtime", "-m", "loopguard", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"uvicorn", "aiohttp", "sqlalchemy", "genai_prices", "pydantic"}
