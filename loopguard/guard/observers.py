"""Those who want to know what happens: the console, metrics, the live page."""

from typing import NamedTuple

from loopguard.store.records import EventRow
from loopguard.store.unit_of_work import Charge


class Timing(NamedTuple):
    """One request to a paid route, however it ended. Times are seconds."""

    upstream: str
    model: str
    team: str
    action: str
    reason: str
    status: int
    overhead: float  # from having the request to sending or refusing it, less any wait
    first_chunk: float | None = None
    latency: float | None = None  # the provider's, to its last byte


class Observer:
    """Called on the event loop, by the one replica that did the thing. Must be quick."""

    def event(self, event: EventRow) -> None:
        """An intervention or a person's action was committed."""

    def charged(self, charge: Charge) -> None:
        """A call's cost was committed."""

    def timed(self, timing: Timing) -> None:
        """A request was answered."""
