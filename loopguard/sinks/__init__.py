"""Where events go. A sink subclasses `events.Sink`, and is listed in `from_settings`."""

from loopguard.config import Settings
from loopguard.events import Sink
from loopguard.sinks.log import LogSink


def from_settings(settings: Settings) -> list[Sink]:
    """The sinks of every front end. The admin port adds Prometheus's."""
    return [LogSink()]
