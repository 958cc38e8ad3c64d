"""Gemini CLI. It has no setting for a base URL, but reads variables from ~/.gemini/.env."""

import os
from pathlib import Path

from loopguard.config import ConfigError
from loopguard.desk.formats import dig, parse, read_bytes
from loopguard.desk.plan import KEY_HEADER, Plan

TITLE = "Gemini CLI"
_VARIABLE = "GOOGLE_GEMINI_BASE_URL"
_HEADERS = "GEMINI_CLI_CUSTOM_HEADERS"
_SIGN_IN = ("security", "auth", "selectedType")


def _home() -> Path:
    return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home())


def configure(plan: Plan) -> None:
    settings, path = _home() / ".gemini/settings.json", _home() / ".gemini/.env"
    sign_in = dig(plan.read(settings), *_SIGN_IN)
    if sign_in not in (None, "gemini-api-key", "gateway"):
        raise ConfigError(
            f"Gemini CLI signs in by {sign_in}, which takes no base URL. "
            "Choose an API key with /auth in Gemini CLI, and run this again."
        )
    variables = plan.read(path) | os.environ
    plan.set(path, (_VARIABLE,), plan.base_url("gemini", variables.get(_VARIABLE)))
    if key := plan.destination.key:
        headers = filter(None, (variables.get(_HEADERS), f"{KEY_HEADER}: {key}"))
        plan.set(path, (_HEADERS,), ", ".join(headers))
    if sign_in is None:  # with a base URL, it does not start until this is chosen
        plan.set(settings, _SIGN_IN, "gemini-api-key")
    if not path.exists() and (hidden := _home() / ".env").is_file():
        plan.notes.append(f"It will stop reading {hidden}. Copy what it needs to {path}.")
    plan.notes.append(
        "Gemini CLI reads only the nearest .env file, and only in a folder that you trust. To "
        "guard it everywhere, also export these variables in your shell's profile."
    )


def overrides() -> list[tuple[str, str]]:
    if url := os.environ.get(_VARIABLE):
        return [(f"the variable {_VARIABLE}", url)]
    folders = (Path.cwd(), *Path.cwd().parents)
    paths = (folder / name for folder in folders for name in (".gemini/.env", ".env"))
    nearest = next(filter(Path.is_file, paths), None)
    if nearest is None:
        return []
    return [(str(nearest), parse(nearest, read_bytes(nearest)).get(_VARIABLE, ""))]
