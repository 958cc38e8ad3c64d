"""What a server says when it starts."""

import os
import shlex
import sys

from loopguard.admin import tokens
from loopguard.config import Settings, Source
from loopguard.config.settings import is_loopback
from loopguard.server.server import TOKEN_VARIABLE, Server
from loopguard.spend.caps import show


def sign_in_link(server: Server) -> str:
    """A token that the user set is a secret of theirs, and stays out of the log."""
    if not os.environ.get(TOKEN_VARIABLE, "").strip():
        return f"{server.admin_url}/#token={server.token}"
    settings = server.core.settings
    # A shipped log of an exposed port gets no link that works.
    private = is_loopback(settings.admin_host or settings.host) or sys.stdout.isatty()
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


def banner(server: Server, source: Source) -> str:
    settings, url = server.core.settings, server.url
    named = {
        "OPENAI_BASE_URL": "/openai/v1",
        "ANTHROPIC_BASE_URL": "/anthropic",
        "GOOGLE_GEMINI_BASE_URL": "/gemini",
    }
    paths = (
        {name: "/v1" if path.endswith("/v1") else "" for name, path in named.items()}
        if settings.upstream
        else named
    )
    rows = [
        ("Agents", url + (f"  (to {server.core.upstreams[''].host})" if settings.upstream else "")),
        *(("", f"export {name}={url}{path}") for name, path in paths.items()),
        *(
            ("", f"{url}/{name}  (to {server.core.upstreams[name].host or 'its region'})")
            for name in settings.upstreams
        ),
        *_intercept_rows(server),
        ("People", sign_in_link(server)),
        *(
            []
            if os.environ.get(TOKEN_VARIABLE, "").strip()
            else [("", f"{TOKEN_VARIABLE}={server.token}")]
        ),
        ("Caps", describe_caps(settings)),
        ("Loops", f"A note first, then a stop ({settings.loops.on_stop})."),
        ("Ledger", server.core.database.label),
        *([("Config", str(source.path))] if source.path else []),
    ]
    mode = (
        "observing: it reports what it would do, and changes nothing"
        if settings.observe
        else "running"
    )
    return "\n".join([f"LoopGuard is {mode}.", *(f"{label:8}{text}" for label, text in rows), ""])
