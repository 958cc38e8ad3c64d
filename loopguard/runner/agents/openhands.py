"""OpenHands. `LLM_BASE_URL` beats its saved settings, but only with `--override-with-envs`."""

from pathlib import Path

from loopguard import providers
from loopguard.runner.agents.launch import CannotGuard, Launch
from loopguard.runner.agents.own_settings import read_json, text_at
from loopguard.runner.routing import Routing

NAMES = ("openhands",)
_FLAG = "--override-with-envs"


def configure(launch: Launch, env: dict[str, str], routing: Routing) -> None:
    home = Path(env.get("OPENHANDS_PERSISTENCE_DIR") or Path.home() / ".openhands")
    saved = read_json(home / "agent_settings.json")
    uses_variables = _FLAG in launch.arguments or not saved
    given = env if uses_variables else {}
    model = given.get("LLM_MODEL") or text_at(saved, "llm", "model")
    # Models are named as in LiteLLM: PROVIDER/MODEL, or a well-known MODEL alone.
    row = providers.BUILT_IN.get(model.partition("/")[0]) or providers.maker_of(model)
    if url := given.get("LLM_BASE_URL") or text_at(saved, "llm", "base_url"):
        path = routing.path_to(url, "OpenHands' base URL")
    elif row is not None and row.url:
        adds_version_itself = row.name in ("anthropic", "ollama")
        path = routing.default_path(row.name, "" if adds_version_itself else row.api_root)
    else:
        raise CannotGuard(f"OpenHands has no base URL for the model {model!r}. Set LLM_BASE_URL.")

    launch.env["LLM_BASE_URL"] = launch.url + path
    if not uses_variables:  # our flag must not bring these into force
        launch.env.pop("LLM_MODEL", None)
        launch.env.pop("LLM_API_KEY", None)
    if _FLAG not in launch.arguments:
        launch.add(_FLAG)
