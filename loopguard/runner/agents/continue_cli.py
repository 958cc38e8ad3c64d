"""Continue. Each model has its own `apiBase` in the YAML config, so it gets a copy of that."""

from pathlib import Path

import yaml

from loopguard import providers
from loopguard.runner.agents.launch import (
    CannotGuard,
    Configure,
    Launch,
    last_value,
    read_yaml,
    text_at,
)
from loopguard.runner.output import warn
from loopguard.runner.routing import Routing
from loopguard.wire.body import objects

NAMES = ("cn", "@continuedev/cli")
_ADVICE = "Give it a `provider` and an `apiBase` in a local config.yaml."


def prepare(arguments: list[str], env: dict[str, str], routing: Routing) -> Configure:
    home = Path(env.get("CONTINUE_GLOBAL_DIR") or Path.home() / ".continue")
    file = Path(last_value(arguments, "--config") or home / "config.yaml").expanduser()
    config = read_yaml(file)
    paths, unguarded = [], []
    for model in objects(config.get("models")):
        row, url = (
            providers.BUILT_IN.get(text_at(model, "provider").lower()),
            text_at(model, "apiBase"),
        )
        if url and "${{" not in url:
            paths.append((model, routing.path_to(url, f"apiBase in {file}")))
        elif not url and row is not None and row.url:
            paths.append((model, routing.default_path(row.name, row.api_root)))
        else:
            unguarded.append(text_at(model, "name") or text_at(model, "uses"))
    if not paths:
        raise CannotGuard(f"{file} names no model whose address is known. {_ADVICE}")
    for name in unguarded:
        warn(f"Continue's model {name!r} is not guarded. {_ADVICE}")

    def configure(launch: Launch) -> None:
        for model, path in paths:
            model["apiBase"] = f"{launch.url}{path}/"
        copy = launch.scratch / "continue-config.yaml"
        copy.write_text(yaml.safe_dump(config, sort_keys=False))
        launch.set_option("--config", str(copy))

    return configure
