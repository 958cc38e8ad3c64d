"""What a watch reports."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Finding:
    """The loop that a thread is in."""

    detector: str
    stop: bool
    count: int
    summary: str  # one clause for people, with the call and the count
    evidence: tuple[str, ...]  # previews of the steps behind it, oldest first
