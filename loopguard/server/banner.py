"""What a server says when it starts."""

import shlex
import sys
from collections.abc import Sequence

from loopguard.admin import tokens
from loopguard.config import Settings, Source
from loopguard.providers import PROVIDERS
from loopguard.server.server import TOKEN_VARIABLE, Server
from loopguard.spend.budgets import Budget
from loopguard.spend.caps import show

_PROVIDERS_SHOWN = ("openai", "anthropic", "gemini")
_MAX_BUDGETS_NAMED = 10


def sign_in_link(server: Server, hide_token: bool = False) -> str:
    """The live page's address, with a token. One that the user set stays out of the log."""
    if hide_token:
        return f"{server.admin_url}/"
    if not server.token_is_given:
        return f"{server.admin_url}/#token={server.token}"
    # Logs get shipped elsewhere, so an exposed port's has no link that signs in.
    private = server.services.settings.admin_local or sys.stdout.isatty()
    return server.admin_url + (f"/#token={tokens.for_link(server.token)}" if private else "/")


def describe_caps(settings: Settings, budgets: Sequence[Budget] = ()) -> str:
    """`budgets` are those in force, with the ledger's. Without them, the file's are named."""
    caps = ", ".join(show(name, cap) for name, cap in settings.session_caps().items())
    parts = [f"Each session: {caps}."] if caps else []
    if settings.teams:
        parts.append(f"Teams with session caps of their own: {', '.join(settings.teams)}.")
    if names := [budget.name for budget in budgets or settings.all_budgets]:
        if len(names) > _MAX_BUDGETS_NAMED:
            names[_MAX_BUDGETS_NAMED:] = [f"and {len(names) - _MAX_BUDGETS_NAMED:,} more"]
        parts.append(f"Budgets: {', '.join(names)}.")
    return " ".join(parts) or "No cap is set: spend is only metered. Set one with --max-usd 5."


def _intercept_rows(server: Server) -> list[tuple[str, str]]:
    if server.interceptor is None:
        return []
    variables = server.intercept_env().items()
    exports = [("", f"export {name}={shlex.quote(value)}") for name, value in variables]
    first = f"http://{server.interceptor.address}  (for an agent with no base URL to change)"
    return [("Proxy", first), *exports]


def _agent_rows(server: Server) -> list[tuple[str, str]]:
    settings, upstreams, url = server.services.settings, server.services.upstreams, server.url
    rows = [("Agents", f"{url}  (to {upstreams[''].host})" if settings.upstream else url)]
    for name in _PROVIDERS_SHOWN:
        variable = PROVIDERS[name].base_url_variables[0]
        base = url if settings.upstream else f"{url}/{name}"
        rows.append(("", f"export {variable.name}={base}{variable.suffix}"))
    for name in settings.upstreams:
        rows.append(("", f"{url}/{name}  (to {upstreams[name].host or 'its region'})"))
    return rows


def _people_rows(server: Server, hide_token: bool) -> list[tuple[str, str]]:
    link = sign_in_link(server, hide_token)
    if hide_token:
        return [("People", f"{link}  (for a link that signs in: loopguard status)")]
    rows = [("People", link)]
    if not server.token_is_given:
        rows.append(("", f"{TOKEN_VARIABLE}={server.token}"))
    return rows


def banner(server: Server, source: Source, hide_token: bool = False) -> str:
    settings = server.services.settings
    rows = [
        *_agent_rows(server),
        *_intercept_rows(server),
        *_people_rows(server, hide_token),
        ("Caps", describe_caps(settings, server.services.budgets.all)),
        ("Loops", f"A note first, then a stop ({settings.loops.on_stop})."),
        ("Ledger", server.services.database.label),
    ]
    if source.path:
        rows.append(("Config", str(source.path)))
    observing = "observing: it reports what it would do, and changes nothing"
    headline = f"LoopGuard is {observing if settings.observe else 'running'}."
    return "\n".join([headline, *(f"{label:8}{text}" for label, text in rows), ""])
