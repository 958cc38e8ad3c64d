"""`loopguard status` and `loopguard statusline`."""

import sys
from typing import Annotated, Any

from typer import Exit, Option

from loopguard.cli import key_holder, options
from loopguard.cli.budgets import print_budgets
from loopguard.cli.client import AdminClient, HttpClient, Where, takes_where
from loopguard.cli.controls import pending_approvals, print_approvals
from loopguard.cli.output import print_json, printable, usd
from loopguard.cli.sessions import View, name_of, print_sessions
from loopguard.errors import ConfigError

_SESSIONS_SHOWN = 5


def statusline(
    server: Annotated[
        str | None,
        Option(metavar="URL", help="The agents' port. Default: from ANTHROPIC_BASE_URL."),
    ] = None,
    after: Annotated[
        str | None, Option(metavar="CMD", help="Your own status line, to print first.")
    ] = None,
) -> None:
    """Print one line for Claude Code's status bar, from the JSON that it sends on stdin."""
    from loopguard.cli import statusline

    statusline.run(server, after)


@takes_where
def status(where: Where, as_json: options.Json = False) -> None:
    """Show the server, spend, budgets and what waits for a person, and check each agent's set-up.

    Exits 1 if an agent that was set up cannot reach LoopGuard.
    """
    from loopguard.local import checks, installs

    agents = []
    for install in installs.every():
        problem = checks.problem_with(install) or None
        agents.append(
            {
                "agent": install.agent,
                "server": install.server,
                "reaches": not problem,
                "problem": problem,
            }
        )
    if not as_json:
        _print_agents(agents)
    all_reach = all(agent["reaches"] for agent in agents)
    try:
        own = key_holder.read(where)
    except ConfigError:
        if all_reach or where.server:
            raise
        if as_json:  # an agent's problem says what is wrong with the team's server
            print_json({"server": {"running": False, "url": None}, "budgets": [], "agents": agents})
        raise Exit(1) from None
    if own:
        api = None
        state = {"server": {"running": True, "url": own["url"]}, "budgets": own["budgets"]}
    else:
        api = where.connect()
        state = _read_state(api, where)
    if as_json:
        print_json(state | {"agents": agents})
    else:
        _print_state(state, api, where.server)
    if not all_reach:
        raise Exit(1)


def _read_state(api: AdminClient, where: Where) -> View:
    from loopguard.local import agent_port, running

    overview = api.get("/api/overview")
    url, admin_url = None, None
    if isinstance(api, HttpClient):
        url, admin_url = overview["agent_url"], api.url
    else:
        for server in running.servers():
            if server.ledger == api.label and agent_port.is_agent_port(server.url):
                url, admin_url = server.url, server.admin_url
    day = api.get("/api/spend", range="24h")
    return {
        "server": {"running": bool(url), "url": url, "admin_url": admin_url, "ledger": api.label},
        "spend": {
            "usd_24h": day["usd"],
            "calls_24h": day["calls"],
            "usd_per_hour": overview["usd_per_hour"],
        },
        "budgets": api.get("/api/budgets", personal="used_up"),
        "approvals": pending_approvals(where),
        "attention": overview["attention"],
        "sessions": api.get("/api/sessions", limit=_SESSIONS_SHOWN)["sessions"],
    }


def _print_agents(agents: list[dict[str, Any]]) -> None:
    from loopguard.local.agents import AGENTS

    for agent in agents:
        verdict = agent["problem"] or f"reaches LoopGuard at {agent['server']}."
        print(f"{AGENTS[agent['agent']].TITLE}: {printable(verdict)}")


def _print_state(state: View, api: AdminClient | None, given_server: str | None) -> None:
    """`api` is None for a key holder, who sees only the server and their budgets."""
    from loopguard.local import service

    server = state["server"]
    if server["running"]:
        print(f"LoopGuard is running at {printable(server['url'])}.")
    else:
        print(f"No LoopGuard server is running here. Start one: {service.how_to_start()}")
    if api is not None:
        if server["admin_url"]:
            sign_in = f"#token={api.server.token}" if api.server and sys.stdout.isatty() else ""
            print(f"Page    {server['admin_url']}/{sign_in}")
        spend = state["spend"]
        print(f"Ledger  {printable(server['ledger'])}")
        print(f"Spend   {usd(spend['usd_24h'])} in 24 hours, {usd(spend['usd_per_hour'])} an hour")
    if state["budgets"]:
        print()
        print_budgets(state["budgets"])
    if api is None:
        return
    if state["sessions"]:
        print()
        print_sessions(state["sessions"])
    print()
    for session in state["attention"]:
        name = f" ({name_of(session)})" if name_of(session) else ""
        print(printable(f"{session['id']}{name}: {session['concern_text']}"))
    if state["approvals"]:
        print_approvals(state["approvals"], given_server)
    elif not state["attention"]:
        print("Nothing waits for a person.")
