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
_SIGN_IN_BY_SWITCH = {
    "GOOGLE_GENAI_USE_GCA": "oauth-personal",
    "GOOGLE_GENAI_USE_VERTEXAI": "vertex-ai",
}
_HEADERS = "GEMINI_CLI_CUSTOM_HEADERS"
# A base URL that names a session stays. So do those of `loopguard run`, which sets the session.
_SET_BASE_URL = "  case ${name} in {with_session}) ;; *) export {name}={url} ;; esac"
_LAUNCHER = """\
#!/bin/sh
if [ -z "$LOOPGUARD_SESSION" ]; then
{set_variables}
fi
# Take this folder off PATH, or a version manager's shim could start this file again.
set -f; IFS=:; others=
for folder in $PATH; do [ "$folder" -ef {folder} ] || others=$others:$folder; done
PATH=${{others#:}}
for folder in $PATH; do
  real=$folder/gemini
  [ -f "$real" ] && [ -x "$real" ] && ! [ "$real" -ef "$0" ] && exec "$real" "$@"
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


def default_sign_in(env: Mapping[str, str]) -> str:
    """Return how it signs in while its settings name no way, and it has no base URL."""
    chosen = (way for switch, way in _SIGN_IN_BY_SWITCH.items() if env.get(switch) == "true")
    return next(chosen, "gemini-api-key")


def configure(plan: Plan) -> None:
    settings, dotenv = home() / ".gemini/settings.json", home() / ".gemini/.env"
    fallback = home() / ".env"  # it is read only while there is no `dotenv`
    reads_fallback = fallback.is_file() and not plan.existed(dotenv)
    own = plan.read(fallback if reads_fallback else dotenv) | os.environ
    urls = {name: plan.base_url(provider, own.get(name)) for name, provider in PROVIDERS.items()}

    sign_in = dig(plan.read(settings), *SIGN_IN)
    if sign_in is None:  # with a base URL, it does not start until this is chosen
        sign_in = default_sign_in(own)
        plan.set(settings, SIGN_IN, sign_in)
    variable = _variable_for(sign_in)
    plan.set(dotenv, (variable,), urls[variable])
    headers = ""
    if key := plan.destination.key:
        headers = ", ".join(filter(None, (own.get(_HEADERS), f"{KEY_HEADER}: {key}")))
        plan.set(dotenv, (_HEADERS,), headers)
    if reads_fallback:
        plan.notes.append(f"It will stop reading {fallback}. Copy what it needs to {dotenv}.")
    if os.name == "posix":
        _write_launcher(plan, urls, headers)
        _put_launcher_on_path(plan)
    plan.notes.append(
        f"Started without the launcher, as by npx or an editor, it reads {dotenv}. It is then not "
        "guarded in an untrusted folder, or in one with its own .env."
    )


def _write_launcher(plan: Plan, urls: dict[str, str], headers: str) -> None:
    launcher, server = _launcher(), plan.destination.url
    spellings = dict.fromkeys((server, server.replace("//127.0.0.1", "//localhost")))
    with_session = "|".join(f"{shlex.quote(each)}/s/*" for each in spellings)
    lines = [
        _SET_BASE_URL.format(name=name, with_session=with_session, url=shlex.quote(url))
        for name, url in urls.items()
    ]
    if headers:  # they hold a key, and the launcher's lines are printed
        saved = launcher.parent.with_name("gemini.env")
        plan.set(saved, (_HEADERS,), headers)
        lines.append(f"  . {shlex.quote(str(saved))}; export {_HEADERS}")
    folder = shlex.quote(str(launcher.parent))
    for line in _LAUNCHER.format(set_variables="\n".join(lines), folder=folder).splitlines():
        plan.add_line(launcher, line)


def _put_launcher_on_path(plan: Plan) -> None:
    folder = shlex.quote(str(_launcher().parent))
    profile = _shell_profile()
    line = f'export PATH={folder}:"$PATH"  # from loopguard setup gemini'
    if profile.exists() and not os.access(profile, os.W_OK):
        plan.notes.append(f"{profile} is read-only. Add this to your shell's profile: {line}")
    else:
        plan.add_line(profile, line)
    plan.notes.append(
        "In each new terminal, `gemini` is then this launcher, and is guarded in every folder. "
        "It overrides a base URL in a project's .env, or one that you export later."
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
    if shell == "bash" and sys.platform != "darwin":  # on macOS a terminal starts a login shell
        return Path.home() / ".bashrc"
    for_bash = Path.home() / ".bash_profile"
    return for_bash if shell == "bash" and for_bash.exists() else Path.home() / ".profile"


def _variable_for(sign_in: object) -> str:
    return _VARIABLES.get(str(sign_in), "GOOGLE_GEMINI_BASE_URL")


def bypass(serves: Callable[[str], bool]) -> str:
    variable = _variable_for(dig(load(home() / ".gemini/settings.json"), *SIGN_IN))
    url = os.environ.get(variable, "")
    if serves(url):  # as it does in a command that Gemini CLI has started
        return ""
    program = shutil.which("gemini")
    if program and _launcher().exists():
        if _launcher().samefile(program):
            return ""
        return (
            f"this shell starts {program}, and not the launcher. Open a new terminal. If that "
            f"does not help, put {_launcher().parent} first on PATH"
        )
    if url:
        return f"the variable {variable} beats the set-up"
    dotenv = nearest_dotenv()
    return "" if serves(load(dotenv).get(variable, "")) else f"{dotenv} beats the set-up"
