"""What a server says when it starts."""

import shlex
import sys

from loopguard.admin import tokens
from loopguard.config import Settings, Source
from loopguard.server.server import TOKEN_VARIABLE, Server
from loopguard.spend.caps import show

_BASE_URLS = (
    ("OPENAI_BASE_URL", "/openai", "/v1"),
    ("ANTHROPIC_BASE_URL", "/anthropic", ""),
    ("GOOGLE_GEMINI_BASE_URL", "/gemini", ""),
)


def sign_in_link(server: Server) -> str:
    """A token that the user set is a secret of theirs, and stays out of the log."""
    if not server.token_is_given:
        return f"{server.admin_url}/#token={server.token}"
    # A shipped log of an exposed port gets no link that works.
    private = server.services.settings.admin_local or sys.stdout.isatty()
    return server.admin_url + (f"/#token={tokens.for_link(server.token)}" if private else "/")


def describe_caps(settings: Settings) -> str:
    caps = ", ".join(show(name, cap) for name, cap in settings.session_caps().items())
    parts = [f"Each session: {caps}."] if caps else []
    if settings.teams:
        parts.append(f"Teams with session caps of their own: {', '.join(settings.teams)}.")
    if settings.all_budgets:
        parts.append(f"Budgets: {', '.join(budget.name for budget in settings.all_budgets)}.")
    return " ".join(parts) or "No cap is set: spend is only metered. Set one with --max-usd 5."


def _intercept_rows(server: Server) -> list[tuple[str, str]]:
    if server.interceptor is None:
        return []
    settings = (
        f"export {name}={shlex.quote(value)}" for name, value in server.intercept_env().items()
    )
    first = f"http://{server.interceptor.address}  (for an agent with no base URL to change)"
    return [("Proxy", first), *(("", setting) for setting in settings)]


def _agent_rows(server: Server) -> list[tuple[str, str]]:
    settings, upstreams, url = server.services.settings, server.services.upstreams, server.url
    rows = [("Agents", f"{url}  (to {upstreams[''].host})" if settings.upstream else url)]
    for variable, provider, version in _BASE_URLS:
        path = version if settings.upstream else provider + version
        rows.append(("", f"export {variable}={url}{path}"))
    for name in settings.upstreams:
        rows.append(("", f"{url}/{name}  (to {upstreams[name].host or 'its region'})"))
    return rows


def banner(server: Server, source: Source) -> str:
    settings = server.services.settings
    rows = [*_agent_rows(server), *_intercept_rows(server), ("People", sign_in_link(server))]
    if not server.token_is_given:
        rows.append(("", f"{TOKEN_VARIABLE}={server.token}"))
    rows += [
        ("Caps", describe_caps(settings)),
        ("Loops", f"A note first, then a stop ({settings.loops.on_stop})."),
        ("Ledger", server.services.database.label),
    ]
    if source.path:
        rows.append(("Config", str(source.path)))
    observing = "observing: it reports what it would do, and changes nothing"
    headline = f"LoopGuard is {observing if settings.observe else 'running'}."
    return "\n".join([headline, *(f"{label:8}{text}" for label, text in rows), ""])
