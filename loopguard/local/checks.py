"""Whether an agent that was set up would really reach LoopGuard, from this folder and shell."""

from pathlib import Path

from loopguard.errors import ConfigError
from loopguard.local import agent_port, service
from loopguard.local.agents import AGENTS, claude
from loopguard.local.formats import load
from loopguard.local.installs import Install
from loopguard.local.plan import is_under, still_holds

# Without these the agent is still guarded.
_OPTIONAL = {"statusLine", claude.HINT_HEADERS}


def problem_with(install: Install) -> str:
    """Say what keeps an agent's calls from LoopGuard, and what to do. Returns "" if nothing."""
    try:
        if changed := _changed_setting(install):
            return changed
        return f"{_bypass(install)} {_server_problem(install)}".strip()
    except ConfigError as error:
        return str(error)


def _changed_setting(install: Install) -> str:
    for file in install.edited:
        settings = load(Path(file.path))
        for edit in file.edits:
            if _OPTIONAL.isdisjoint(edit.keys) and not still_holds(edit, settings):
                again = f"loopguard setup {install.agent}"
                again += "" if install.local else f" --server {install.server}"
                return f"{'.'.join(edit.keys)} in {file.path} has changed. To set it again: {again}"
    return ""


def _bypass(install: Install) -> str:
    cause = AGENTS[install.agent].bypass(lambda url: is_under(url, install.server))
    return cause and f"Here it goes round LoopGuard, because {cause}."


def _server_problem(install: Install) -> str:
    try:
        agent_port.read_session(install.server, key=install.key)
    except agent_port.KeyRefused as error:
        again = f"LOOPGUARD_KEY=YOUR_KEY loopguard setup {install.agent} --server {install.server}"
        return f"{error} With a key: {again}"
    except (OSError, ValueError) as error:
        remedy = f"Start it: {service.how_to_start()}" if install.local else "Tell its admin"
        return (
            f"LoopGuard is not answering at {install.server} ({error}), so every call will fail. "
            f"{remedy}. Or go without it: loopguard setup {install.agent} --undo"
        )
    return ""
