"""Gemini CLI. It has no setting for a base URL, but reads variables from ~/.gemini/.env."""

import os
from pathlib import Path

from loopguard.desk.formats import dig, parse, read_bytes
from loopguard.desk.plan import KEY_HEADER, Plan

TITLE = "Gemini CLI"
# By the way of signing in: the variable with the base URL, and the provider that it leads to.
_BY_KEY = ("GOOGLE_GEMINI_BASE_URL", "gemini")
_BY_SIGN_IN = {
    "oauth-personal": ("CODE_ASSIST_ENDPOINT", "code-assist"),
    "compute-default-credentials": ("CODE_ASSIST_ENDPOINT", "code-assist"),
    "vertex-ai": ("GOOGLE_VERTEX_BASE_URL", "vertex"),
}
_HEADERS = "GEMINI_CLI_CUSTOM_HEADERS"
_SIGN_IN = ("security", "auth", "selectedType")


def _home() -> Path:
    return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home())


def configure(plan: Plan) -> None:
    settings, path = _home() / ".gemini/settings.json", _home() / ".gemini/.env"
    sign_in = dig(plan.read(settings), *_SIGN_IN)
    variable, provider = _BY_SIGN_IN.get(str(sign_in), _BY_KEY)
    variables = plan.read(path) | os.environ
    plan.set(path, (variable,), plan.base_url(provider, variables.get(variable)))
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
    settings = _home() / ".gemini/settings.json"
    sign_in = dig(parse(settings, read_bytes(settings)), *_SIGN_IN)
    variable, _ = _BY_SIGN_IN.get(str(sign_in), _BY_KEY)
    if url := os.environ.get(variable):
        return [(f"the variable {variable}", url)]
    folders = (Path.cwd(), *Path.cwd().parents)
    paths = (folder / name for folder in folders for name in (".gemini/.env", ".env"))
    nearest = next(filter(Path.is_file, paths), _home() / ".gemini/.env")
    return [(str(nearest), parse(nearest, read_bytes(nearest)).get(variable, ""))]
