"""Turns a conversation's entries into steps, by pairing each tool call with its result."""

from collections.abc import Iterable

from loopguard.steps import Action, Step, ThreadItem, UserMessage
from loopguard.wire.apis.base import Entry, ToolResult

# Longer than any model writes. Detectors decode arguments, which can take 30 times their size.
_MAX_ARGUMENTS = 2**20
_NO_RESULT = ToolResult("", "", "")


def thread_items(entries: Iterable[Entry], merged: bool = False) -> list[ThreadItem]:
    """Pair calls with results. With `merged`, a reply may be several entries in a row."""
    found: list[ThreadItem] = []
    reply: Entry | None = None  # gathers one step: its texts, its calls and their results
    said: list[UserMessage] = []  # since that reply
    for entry in entries:
        if entry.role == "user":
            if reply is not None:
                reply.results += entry.results
            if entry.texts:
                said += map(UserMessage, filter(None, entry.texts))
        elif entry.role == "assistant":
            if merged and reply and not (reply.results or said or (reply.texts and entry.texts)):
                reply.texts += entry.texts
                reply.calls += entry.calls
                continue
            found += [_step(reply), *said] if reply else said
            reply, said = Entry("assistant", entry.texts[:], entry.calls[:]), []
    return [*found, _step(reply), *said] if reply else [*said]


def _step(reply: Entry) -> Step:
    waiting: dict[str, list[ToolResult]] = {}
    for result in reversed(reply.results):
        waiting.setdefault(result.id or result.name, []).append(result)
        if result.id and result.name:
            waiting.setdefault(result.name, []).append(result)
    actions = []
    for call in reply.calls:
        # Without ids, results follow their calls by name and order.
        match = waiting.get(call.id) or waiting.get(call.name) or waiting.get("")
        result = match.pop() if match else _NO_RESULT
        arguments = call.shortened(_MAX_ARGUMENTS).arguments
        actions.append(Action(call.name, arguments, result.text, result.failed))
    return Step("\n".join(reply.texts), tuple(actions))
