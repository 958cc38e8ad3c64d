"""Continue. Each model has its own `apiBase` in the YAML config, so it gets a copy of that."""

from pathlib import Path

import yaml

from loopguard import providers
from loopguard.runner.agents.launch import CannotGuard, Launch
from loopguard.runner.agents.own_settings import read_yaml, text_at
from loopguard.runner.output import warn
from loopguard.runner.routing import Routing
from loopguard.wire.body import objects

NAMES = ("cn", "@continuedev/cli")
_ADVICE = "Give it a `provider` and an `apiBase` in a local config.yaml."


def configure(launch: Launch, env: dict[str, str], routing: Routing) -> None:
    home = Path(env.get("CONTINUE_GLOBAL_DIR") or Path.home() / ".continue")
    file = Path(launch.value("--config") or home / "config.yaml").expanduser()
    config = read_yaml(file)
    # A YAML alias can list one object twice, and it must be changed only once.
    models = {id(model): model for model in objects(config.get("models"))}.values()
    unguarded = []
    for model in models:
        row = providers.BUILT_IN.get(text_at(model, "provider").lower())
        url = text_at(model, "apiBase")
        if url and "${{" not in url:
            model["apiBase"] = launch.url + routing.path_to(url, f"apiBase in {file}") + "/"
        elif not url and row is not None and row.url:
            model["apiBase"] = launch.url + routing.default_path(row.name, row.api_root) + "/"
        else:
            unguarded.append(text_at(model, "name") or text_at(model, "uses"))
    if len(unguarded) == len(models):
        raise CannotGuard(f"{file} names no model whose address is known. {_ADVICE}")
    for name in unguarded:
        warn(f"Continue's model {name!r} is not guarded. {_ADVICE}")
    copy = launch.scratch / "continue-config.yaml"
    copy.write_text(yaml.safe_dump(config, sort_keys=False))
    launch.set_option("--config", str(copy))
