"""What someone with a LoopGuard key and no admin token can see: their own budgets."""

import os
from typing import Any

from loopguard.cli.client import Where, server_url
from loopguard.errors import ConfigError


def read(where: Where) -> dict[str, Any] | None:
    """Ask the agents' port, if `--server` names one or `setup` chose a team's server.

    Returns None if the command is for an admin port or a ledger instead.
    """
    from loopguard.local import agent_port, installs, running

    team = [install for install in installs.every() if not install.local]
    if where.server:
        url = server_url(where.server)
        if not agent_port.is_agent_port(url):
            return None
    elif team and not where.is_explicit and not running.servers():
        url = team[0].server
    else:
        return None
    saved = next((install.key for install in team if install.server == url), "")
    key = os.environ.get("LOOPGUARD_KEY", "").strip() or saved
    try:
        return agent_port.read_session(url, key=key) | {"url": url}
    except agent_port.KeyRefused as error:
        raise ConfigError(f"{error} Put your key in LOOPGUARD_KEY.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"No answer from {url}: {error}") from None
