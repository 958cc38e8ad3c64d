"""Settings: flags beat `LOOPGUARD_*` variables, which beat `loopguard.toml`."""

from loopguard.config.files import ConfigError
from loopguard.config.loading import Source, load
from loopguard.config.settings import Settings

__all__ = ["ConfigError", "Settings", "Source", "load"]
