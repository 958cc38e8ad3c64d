"""Cline. Base URLs come only from providers.json, so it gets a copy of that."""

import json
from pathlib import Path

from loopguard import providers
from loopguard.runner.agents.launch import CannotGuard, Launch
from loopguard.runner.agents.own_settings import read_json, text_at
from loopguard.runner.routing import Routing
from loopguard.wire.body import obj

NAMES = ("cline",)
_FILE = "settings/providers.json"
_FILE_VARIABLE = "CLINE_PROVIDER_SETTINGS_PATH"


def configure(launch: Launch, env: dict[str, str], routing: Routing) -> None:
    home = launch.value("--config") or env.get("CLINE_DIR") or Path.home() / ".cline"
    data_flag = launch.value("--data-dir")  # with which it ignores the file's variable
    data = Path(data_flag or env.get("CLINE_DATA_DIR") or Path(home) / "data")
    file = data / _FILE if data_flag else Path(env.get(_FILE_VARIABLE) or data / _FILE)
    config = read_json(file)
    chosen = launch.value("-P", "--provider") or text_at(config, "lastUsedProvider") or "cline"
    config = {"version": 1, "providers": {}} | config
    new = {"provider": chosen}
    entry = {"settings": new, "updatedAt": "2000-01-01T00:00:00.000Z", "tokenSource": "manual"}
    settings = obj(obj(obj(config["providers"]).setdefault(chosen, entry)).get("settings"))

    row = providers.BUILT_IN.get(chosen.removesuffix("-native"))
    if url := text_at(settings, "baseUrl"):
        path = routing.path_to(url, f"{chosen}'s baseUrl in {file}")
    elif row is not None and row.key_variables:
        path = routing.default_path(row.name, row.api_root)
    else:
        raise CannotGuard(
            f"Cline's provider {chosen!r} has no base URL. Set one: cline auth -p PROVIDER -b URL"
        )

    settings["baseUrl"] = launch.url + path
    overlay = launch.overlay(data, _FILE, json.dumps(config))
    launch.env[_FILE_VARIABLE] = f"{overlay}/{_FILE}"
    launch.env["CLINE_SESSION_BACKEND_MODE"] = "local"  # its daemon would read the user's file
    if data_flag:
        launch.set_option("--data-dir", overlay)
