"""Adds the upstreams that `loopguard setup` saved to a server's settings."""

from loopguard.config import Settings, Source
from loopguard.config.settings import UpstreamSettings
from loopguard.local import installs


class SourceWithSetups(Source):
    """They apply under any config file, since an agent's key must not go to another host.

    An upstream of the same name in the file wins, which is how to give one a price list.
    """

    def content(self) -> bytes | None:
        """Return bytes that change when the file does, or when a set-up adds an upstream."""
        own, added = super().content(), installs.upstreams()
        if not added or (self.path and not (own or b"").strip()):
            return own
        return (own or b"") + repr(added).encode()

    def read(self, *, serving: bool = False) -> Settings:
        settings = super().read(serving=serving)
        added = {name: UpstreamSettings(url=url) for name, url in installs.upstreams().items()}
        return settings.replacing(upstreams=added | settings.upstreams) if added else settings
