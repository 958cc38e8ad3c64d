"""Settings: flags beat `LOOPGUARD_*` variables, which beat `loopguard.toml`."""

from loopguard.config.loading import Source, load
from loopguard.config.settings import Settings
from loopguard.errors import ConfigError

__all__ = ["ConfigError", "Settings", "Source", "load"]
