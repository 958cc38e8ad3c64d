"""Gemini CLI, which takes a base URL only from its environment.

It reads ~/.gemini/.env only in a trusted folder with no nearer .env, and no setting changes that.
So set-up also puts a launcher first on PATH, which sets the variables and starts the real program.
The .env file serves what does not use PATH, such as `npx` and editors.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import platformdirs

from loopguard.local.files import config_home
from loopguard.local.formats import dig, load
from loopguard.local.plan import KEY_HEADER, Plan

TITLE = "Gemini CLI"
SIGN_IN = ("security", "auth", "selectedType")
# Each variable with a base URL, and the provider that it leads to.
PROVIDERS = {
    "GOOGLE_GEMINI_BASE_URL": "gemini",
    "CODE_ASSIST_ENDPOINT": "code-assist",
    "GOOGLE_VERTEX_BASE_URL": "vertex",
}
# The variable that each way of signing in reads, unless it is the first.
_VARIABLES = {
    "oauth-personal": "CODE_ASSIST_ENDPOINT",
    "compute-default-credentials": "CODE_ASSIST_ENDPOINT",
    "vertex-ai": "GOOGLE_VERTEX_BASE_URL",
}
_HEADERS = "GEMINI_CLI_CUSTOM_HEADERS"
# `loopguard run` sets LOOPGUARD_SESSION, and its own base URLs must stay.
_LAUNCHER = """\
#!/bin/sh
[ -n "$LOOPGUARD_SESSION" ] || {{ set -a; . {variables}; set +a; }}
IFS=:; for folder in $PATH; do
  [ ! -x "$folder/gemini" ] || [ "$folder/gemini" -ef "$0" ] || exec "$folder/gemini" "$@"
done
echo "Gemini CLI is not installed." >&2; exit 127"""


def home(env: Mapping[str, str] = os.environ) -> Path:
    """Return the folder that holds `.gemini`."""
    return Path(env.get("GEMINI_CLI_HOME") or Path.home())


def nearest_dotenv(env: Mapping[str, str] = os.environ) -> Path:
    """Return the one .env file that it would read in this folder, if the folder is trusted."""
    folders = (Path.cwd(), *Path.cwd().parents, home(env))
    paths = [folder / name for folder in folders for name in (".gemini/.env", ".env")]
    return next(filter(Path.is_file, paths), home(env) / ".gemini/.env")


def configure(plan: Plan) -> None:
    settings, dotenv = home() / ".gemini/settings.json", home() / ".gemini/.env"
    hidden = home() / ".env"  # it is read only while there is no `dotenv`
    own = (plan.read(dotenv) or plan.read(hidden)) | os.environ
    ours = {name: plan.base_url(provider, own.get(name)) for name, provider in PROVIDERS.items()}
    if key := plan.destination.key:
        ours[_HEADERS] = ", ".join(filter(None, (own.get(_HEADERS), f"{KEY_HEADER}: {key}")))

    sign_in = dig(plan.read(settings), *SIGN_IN)
    for name in (_variable_for(sign_in), _HEADERS):
        if name in ours:
            plan.set(dotenv, (name,), ours[name])
    if sign_in is None:  # with a base URL, it does not start until this is chosen
        plan.set(settings, SIGN_IN, "gemini-api-key")
    if not dotenv.exists() and hidden.is_file():
        plan.notes.append(f"It will stop reading {hidden}. Copy what it needs to {dotenv}.")
    if os.name == "posix":
        _add_launcher(plan, ours)
    plan.notes.append(
        f"Started without the launcher, as by npx or an editor, it reads {dotenv}. It is then not "
        "guarded in an untrusted folder, or in one with its own .env."
    )


def _add_launcher(plan: Plan, variables: dict[str, str]) -> None:
    launcher = _launcher()
    saved = launcher.parent.with_name("gemini.env")  # apart, since it may hold a key
    for name, value in variables.items():
        plan.set(saved, (name,), value)
    for line in _LAUNCHER.format(variables=shlex.quote(str(saved))).splitlines():
        plan.add_line(launcher, line)
    profile = _shell_profile()
    line = f'export PATH={shlex.quote(str(launcher.parent))}:"$PATH"  # from loopguard setup gemini'
    if profile.exists() and not os.access(profile, os.W_OK):
        plan.notes.append(f"{profile} is read-only. Add this to your shell's profile: {line}")
    else:
        plan.add_line(profile, line)
    plan.notes.append(
        "In each new terminal, `gemini` is then this launcher, and is guarded in every folder. "
        "A base URL in a project's .env is no longer used."
    )


def _launcher() -> Path:
    return platformdirs.user_data_path("loopguard") / "bin/gemini"


def _shell_profile() -> Path:
    """Return the file that the user's shell reads in a new terminal."""
    shell = Path(os.environ.get("SHELL", "")).name
    if shell == "zsh":
        return Path(os.environ.get("ZDOTDIR") or Path.home()) / ".zshrc"
    if shell == "fish":
        return config_home() / "fish/config.fish"
    if shell == "bash" and sys.platform != "darwin":  # where a terminal starts a login shell
        return Path.home() / ".bashrc"
    for_bash = Path.home() / ".bash_profile"
    return for_bash if shell == "bash" and for_bash.exists() else Path.home() / ".profile"


def _variable_for(sign_in: object) -> str:
    return _VARIABLES.get(str(sign_in), "GOOGLE_GEMINI_BASE_URL")


def bypass(serves: Callable[[str], bool]) -> str:
    program = shutil.which("gemini")
    if program and _launcher().exists():
        if _launcher().samefile(program):
            return ""
        return (
            f"this shell starts {program}, and not the launcher. Open a new terminal. If that "
            f"does not help, put {_launcher().parent} first on PATH"
        )
    variable = _variable_for(dig(load(home() / ".gemini/settings.json"), *SIGN_IN))
    if url := os.environ.get(variable):
        return "" if serves(url) else f"the variable {variable} beats the set-up"
    dotenv = nearest_dotenv()
    return "" if serves(load(dotenv).get(variable, "")) else f"{dotenv} beats the set-up"
