"""What happens in a thread, in no API's terms: `wire` writes these and `loops` reads them."""

from typing import NamedTuple


class Action(NamedTuple):
    """One tool call with its result."""

    tool: str
    arguments: str  # JSON text as the client sent it, or a free-form tool's input
    result: str  # media appears as "[media HASH]"
    failed: bool = False  # the API's error flag, where it has one


class Step(NamedTuple):
    """One reply of the model: its text, and every call that it made in that turn."""

    text: str
    actions: tuple[Action, ...] = ()
    # Known only live: from the end of the reply until the agent came back with the results.
    seconds: float | None = None
    # Only for a request with neither tools nor history: what the model was asked.
    prompt: str | None = None


class UserMessage(NamedTuple):
    """Text in the user's role: from a person, a script, or the client itself."""

    text: str
    # If known: from the end of the model's last reply until this message was sent.
    seconds: float | None = None


class Compacted(NamedTuple):
    """The client dropped history here, so the model no longer sees what came before."""


ThreadItem = Step | UserMessage | Compacted
