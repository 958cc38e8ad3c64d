"""mini-swe-agent. The variables beat its .env file, so a base URL there must be the upstream."""

from pathlib import Path

import platformdirs

from loopguard.runner.agents.launch import Launch
from loopguard.runner.agents.own_settings import read_dotenv
from loopguard.runner.routing import Routing

NAMES = ("mini", "mini-swe-agent")


def configure(launch: Launch, env: dict[str, str], routing: Routing) -> None:
    home = Path(
        env.get("MSWEA_GLOBAL_CONFIG_DIR") or platformdirs.user_config_path("mini-swe-agent")
    )
    dotenv = home / ".env"
    launch.set_base_urls(routing.paths_for(read_dotenv(dotenv) | env, f" in {dotenv}"))
