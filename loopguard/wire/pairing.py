"""From a conversation's entries to its steps."""

from loopguard.steps import Action, Happening, Said, Step
from loopguard.wire.api import Entry, Result
from loopguard.wire.reading import Call

# Longer than any model writes. Detectors decode arguments, which can take 30 times their size.
_LONGEST_ARGUMENTS = 2**20


def happenings(entries: list[Entry], merged: bool = False) -> list[Happening]:
    """Pair calls with results. With `merged`, a reply may be several entries in a row."""
    found: list[Happening] = []
    reply: Entry | None = None
    said: list[Said] = []

    def close() -> None:
        if reply is not None:
            found.append(Step("\n".join(reply.texts), _pair(reply.calls, reply.results)))
        found.extend(said)
        said.clear()

    for entry in entries:
        if entry.role == "user":
            if reply is not None:
                reply.results += entry.results
            said += [Said(text) for text in entry.texts if text]
        elif entry.role == "assistant":
            answered = reply is None or reply.results or said
            if reply is None or answered or not merged or (reply.texts and entry.texts):
                close()
                reply = Entry("assistant")
            reply.texts += entry.texts
            reply.calls += entry.calls
    close()
    return found


def _pair(calls: list[Call], results: list[Result]) -> tuple[Action, ...]:
    waiting: dict[str, list[Result]] = {}
    for result in reversed(results):
        waiting.setdefault(result.id or result.name, []).append(result)
        if result.id and result.name:
            waiting.setdefault(result.name, []).append(result)
    actions = []
    for call in calls:
        # Without ids, results follow their calls by name and order.
        match = waiting.get(call.id) or waiting.get(call.name) or waiting.get("")
        result = match.pop() if match else Result("", "", "")
        actions.append(
            Action(
                call.name, call.shortened(_LONGEST_ARGUMENTS).arguments, result.text, result.failed
            )
        )
    return tuple(actions)
