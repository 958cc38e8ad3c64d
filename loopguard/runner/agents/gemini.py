"""Gemini CLI. With a base URL, it starts only if its settings name a way to sign in."""

import json
from pathlib import Path

from loopguard.runner.agents.launch import Launch, Pointer, dig, merged, read_json
from loopguard.runner.output import warn
from loopguard.runner.routing import Routing

_BY_KEY = "gemini-api-key"


def prepare(arguments: list[str], env: dict[str, str], routing: Routing) -> Pointer:
    home = Path(env.get("GEMINI_CLI_HOME") or Path.home())
    own = read_json(home / ".gemini/settings.json")
    settings = merged(own, read_json(Path(".gemini/settings.json")))
    chosen = dig(settings, "security", "auth", "selectedType")
    if chosen not in ("", _BY_KEY, "gateway"):
        warn(f"Gemini CLI signs in by {chosen}, which takes no base URL. Use an API key.")

    def point(launch: Launch) -> None:
        if chosen:
            return
        # No flag or variable can say it, so it gets a home of links with one file of ours.
        stand_in = launch.scratch / "gemini-home"
        (stand_in / ".gemini").mkdir(parents=True)
        auth = {"security": {"auth": {"selectedType": _BY_KEY}}}
        (stand_in / ".gemini/settings.json").write_text(json.dumps(merged(own, auth)))
        for path in (*home.glob(".gemini/*"), *home.glob(".*")):
            if not (link := stand_in / path.relative_to(home)).exists():
                link.symlink_to(path.absolute())
        launch.env["GEMINI_CLI_HOME"] = str(stand_in)

    return point
