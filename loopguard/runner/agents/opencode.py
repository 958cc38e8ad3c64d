"""OpenCode. Each provider has its own base URL, and one variable beats all its config files."""

import json
import re
from pathlib import Path

from loopguard.runner.agents.launch import Configure, Launch, dig, merged, parse_json, read_json
from loopguard.runner.routing import Routing
from loopguard.wire.body import obj

NAMES = ("opencode", "opencode-ai")
_VARIABLE = "OPENCODE_CONFIG_CONTENT"
# By its name for a provider: our name, the variable with the user's base URL, and the API's root.
_PROVIDERS = {
    "openai": ("openai", "OPENAI_BASE_URL", ""),
    "anthropic": ("anthropic", "ANTHROPIC_BASE_URL", "/v1"),
    "google": ("gemini", "GOOGLE_GEMINI_BASE_URL", "/v1beta"),
    "openrouter": ("openrouter", "OPENROUTER_BASE_URL", ""),
    "groq": ("groq", "GROQ_BASE_URL", "/openai/v1"),
    "cerebras": ("cerebras", "CEREBRAS_BASE_URL", "/v1"),
    "mistral": ("mistral", "MISTRAL_BASE_URL", ""),
    "deepseek": ("deepseek", "DEEPSEEK_API_BASE", ""),
    "xai": ("xai", "XAI_API_BASE", ""),
}


def prepare(arguments: list[str], env: dict[str, str], routing: Routing) -> Configure:
    home = Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "opencode"
    files = [home / "config.json", *sorted(home.glob("opencode.json*"))]
    files += [Path(env["OPENCODE_CONFIG"])] if env.get("OPENCODE_CONFIG") else []
    for folder in (*reversed(Path.cwd().parents), Path.cwd(), Path(".opencode")):
        files += [folder / "opencode.json", folder / "opencode.jsonc"]
    given = parse_json(env.get(_VARIABLE, ""))
    config = merged(*map(read_json, files), given)

    paths = {
        provider: routing.variables[variable].removesuffix(root) + root
        for provider, (_, variable, root) in _PROVIDERS.items()
    }
    for provider, entry in obj(config.get("provider")).items():
        own = dig(entry, "options", "baseURL")
        own = re.sub(r"\{env:(\w+)\}", lambda found: env.get(found[1], ""), own)
        if own := routing.own_url(own):
            name = _PROVIDERS[provider][0] if provider in _PROVIDERS else "openai"
            origin = f"provider.{provider}.options.baseURL in OpenCode's config"
            paths[provider] = routing.path(
                name, own, origin, "/v1beta" if name == "gemini" else "/v1"
            )

    def configure(launch: Launch) -> None:
        ours = {name: {"options": {"baseURL": launch.url + path}} for name, path in paths.items()}
        launch.env[_VARIABLE] = json.dumps(merged(given, {"provider": ours}))

    return configure
