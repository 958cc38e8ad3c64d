"""OpenCode. Each provider has its own base URL, and one variable beats all its config files."""

import json
from pathlib import Path

from loopguard.local.agents import opencode
from loopguard.runner.agents.launch import Launch
from loopguard.runner.agents.own_settings import merged, parse_json, read_json
from loopguard.runner.routing import Routing

NAMES = ("opencode", "opencode-ai")
_VARIABLE = "OPENCODE_CONFIG_CONTENT"
# OpenCode needs a base URL that ends with the API's root, such as /v1.
_VARIABLE_LACKS_ROOT = ("anthropic", "google", "groq", "cerebras")


def configure(launch: Launch, env: dict[str, str], routing: Routing) -> None:
    home = opencode.home(env)
    files = [home / "config.json", *sorted(home.glob("opencode.json*"))]
    files += [Path(env["OPENCODE_CONFIG"])] if env.get("OPENCODE_CONFIG") else []
    for folder in (*reversed(Path.cwd().parents), Path.cwd(), Path(".opencode")):
        files += [folder / "opencode.json", folder / "opencode.jsonc"]
    given = parse_json(env.get(_VARIABLE, ""))
    config = merged(*map(read_json, files), given)

    paths = {}
    for name, (_, variable) in opencode.PROVIDERS.items():
        root = opencode.provider_for(name).api_root if name in _VARIABLE_LACKS_ROOT else ""
        paths[name] = routing.variables[variable].removesuffix(root) + root
    for name, url in opencode.base_urls(config, env).items():
        if own := routing.own_url(url):
            ours = opencode.provider_for(name).name
            origin = f"provider.{name}.options.baseURL in OpenCode's config"
            paths[name] = routing.path(ours, own, origin, "/v1beta" if ours == "gemini" else "/v1")

    urls = {name: {"options": {"baseURL": launch.url + path}} for name, path in paths.items()}
    launch.env[_VARIABLE] = json.dumps(merged(given, {"provider": urls}))
