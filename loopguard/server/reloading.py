"""Applies edits of the config file to a running guard."""

import asyncio
import logging

from loopguard.config import Settings, Source
from loopguard.errors import ConfigError
from loopguard.events import ConfigReloaded
from loopguard.guard.services import Services
from loopguard.sinks import notify

log = logging.getLogger("loopguard")

_RELOAD_SECONDS = 0.5
_NEED_RESTART = (
    "host",
    "port",
    "admin_host",
    "admin_port",
    "tls_cert",
    "tls_key",
    "intercept",
    "intercept_port",
    "database",
    "drain_timeout",
    "upstream_timeout",
    "log_format",
)


async def follow(source: Source, services: Services) -> None:
    """Watch the file until cancelled. A version with an error is reported, and not applied."""
    applied = seen = source.as_found
    while True:
        await asyncio.sleep(_RELOAD_SECONDS)
        before, seen = seen, source.content()
        # Only once it has stood still, since a half-saved file could be one without caps.
        if seen == applied or seen != before:
            continue
        applied = seen
        try:
            settings = await asyncio.to_thread(_read, source, seen)
        except ConfigError as error:
            log.error("The config was not reloaded, and the old one stays in force. %s", error)
            services.emit(ConfigReloaded(ok=False))
            continue
        fixed = {name: getattr(services.settings, name) for name in _NEED_RESTART}
        changed = [name for name, value in fixed.items() if getattr(settings, name) != value]
        services.configure(settings.replacing(**fixed))
        later = f" A change to {', '.join(changed)} needs a restart." if changed else ""
        log.info("Reloaded %s.%s", source.path, later)
        services.emit(ConfigReloaded(ok=True))


def _read(source: Source, content: bytes | None) -> Settings:
    """Check the settings as start-up does. Raises `ConfigError`."""
    if content is not None and not content.strip():
        raise ConfigError(f"{source.path}: is empty")
    settings = source.read(serving=True)
    notify.check_urls(settings.alerts.notify)
    return settings
