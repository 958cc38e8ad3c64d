"""mini-swe-agent. The variables beat its .env file, so a base URL there must be the upstream."""

import sys
from pathlib import Path

from loopguard.local.files import config_home
from loopguard.runner.agents.launch import Configure, read_dotenv
from loopguard.runner.routing import Routing

NAMES = ("mini", "mini-swe-agent")


def prepare(arguments: list[str], env: dict[str, str], routing: Routing) -> Configure:
    configs = config_home(env)
    if sys.platform == "darwin":
        configs = Path.home() / "Library/Application Support"
    home = Path(env.get("MSWEA_GLOBAL_CONFIG_DIR") or configs / "mini-swe-agent")
    paths = routing.paths_for(read_dotenv(home / ".env") | env, f" in {home / '.env'}")
    return lambda launch: launch.set_base_urls(paths)
