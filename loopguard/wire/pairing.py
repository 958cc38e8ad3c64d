"""Turns a conversation's entries into steps, by pairing each tool call with its result."""

from loopguard.steps import Action, Step, ThreadItem, UserMessage
from loopguard.wire.apis.base import Entry, ToolResult
from loopguard.wire.response import ToolCall

# Longer than any model writes. Detectors decode arguments, which can take 30 times their size.
_MAX_ARGUMENTS = 2**20


def thread_items(entries: list[Entry], merged: bool = False) -> list[ThreadItem]:
    """Pair calls with results. With `merged`, a reply may be several entries in a row."""
    found: list[ThreadItem] = []
    reply: Entry | None = None
    said: list[UserMessage] = []

    def close() -> None:
        if reply is not None:
            found.append(Step("\n".join(reply.texts), _pair(reply.calls, reply.results)))
        found.extend(said)
        said.clear()

    for entry in entries:
        if entry.role == "user":
            if reply is not None:
                reply.results += entry.results
            said += [UserMessage(text) for text in entry.texts if text]
        elif entry.role == "assistant":
            answered = reply is None or reply.results or said
            if reply is None or answered or not merged or (reply.texts and entry.texts):
                close()
                reply = Entry("assistant")
            reply.texts += entry.texts
            reply.calls += entry.calls
    close()
    return found


def _pair(calls: list[ToolCall], results: list[ToolResult]) -> tuple[Action, ...]:
    waiting: dict[str, list[ToolResult]] = {}
    for result in reversed(results):
        waiting.setdefault(result.id or result.name, []).append(result)
        if result.id and result.name:
            waiting.setdefault(result.name, []).append(result)
    actions = []
    for call in calls:
        # Without ids, results follow their calls by name and order.
        match = waiting.get(call.id) or waiting.get(call.name) or waiting.get("")
        result = match.pop() if match else ToolResult("", "", "")
        actions.append(
            Action(call.name, call.shortened(_MAX_ARGUMENTS).arguments, result.text, result.failed)
        )
    return tuple(actions)
