"""Reduce a happening to its print."""

import re
from zlib import crc32

from msgspec.structs import replace

from loopguard.loops import vocabulary as known
from loopguard.loops.calls import Call, matches, read_call
from loopguard.loops.previews import MOST_CALLS, call_preview, step_preview
from loopguard.loops.prints import Fingerprint, Is, Kind, Mark, digest, encode
from loopguard.loops.replies import reply_print
from loopguard.loops.results import Result, read_result
from loopguard.loops.settings import LoopRules
from loopguard.loops.speakers import message_print
from loopguard.loops.written import written_call
from loopguard.steps import Action, Step, ThreadItem, UserMessage

_MOST_MARKS = 32
_MOST_OFFERS = 16
_SHORT_REMARK = 200
_BULKY_CHARACTERS = 200
_ROUND = re.compile(r"(?:(?<=[A-Za-z] )|(?<=[(\[#]))(\d{1,3})(?: of |/)(\d{1,3})\b")


def fingerprint(happening: ThreadItem, rules: LoopRules) -> Fingerprint:
    if isinstance(happening, UserMessage):
        return message_print(happening.text)
    if not isinstance(happening, Step):
        return Fingerprint(Kind.COMPACTED)
    if not happening.actions:
        return _reply(happening, rules)

    # Equal calls in one turn are one: the model made them before it saw any result.
    marks: dict[tuple[int, int], Mark] = {}
    previews: list[str] = []
    for action in happening.actions:
        call = read_call(action.tool, action.arguments, rules)
        mark = _mark(action, call, happening, rules)
        marks[mark.call, mark.result] = mark
        if len(previews) < MOST_CALLS:
            previews.append(call_preview(action.tool, call.shown))
    preview = step_preview(previews, len(happening.actions))
    return Fingerprint(Kind.CALLS, preview, _bounded(marks))


def _reply(step: Step, rules: LoopRules) -> Fingerprint:
    reply = reply_print(step.text, step.prompt)
    action = written_call(step.text) if step.prompt is None else None
    if action is None:
        return reply
    call = read_call(action.tool, action.arguments, rules)
    flags = call.flags | Is.WRITTEN | _declared(action.tool, rules)
    if step.seconds is not None and step.seconds >= rules.slow_step:
        flags |= Is.SLOW
    if _speaks_of_waiting(step.text):
        flags |= Is.STATUS
    identity = digest(call.identity + call.narration + call.limits)
    mark = Mark(identity, 0, 0, 0, digest(call.operation), identity, _terms(call), flags)
    return replace(reply, preview=call_preview(action.tool, call.shown), marks=(mark,))


def _declared(tool: str, rules: LoopRules) -> int:
    exempt = rules.exempt_tools and matches(tool, rules.exempt_tools)
    waits = rules.waiting_tools and matches(tool, rules.waiting_tools)
    return (Is.EXEMPT if exempt else 0) | (Is.DECLARED_WAIT if waits else 0)


def _terms(call: Call) -> int:
    return sum({1 << (crc & 63) for crc in map(crc32, call.words[:40])})


def _mark(action: Action, call: Call, step: Step, rules: LoopRules) -> Mark:
    result = read_result(action.result, action.failed, call)
    flags = call.flags | result.flags
    fruitless = flags & (Is.FAILED | Is.NOTHING)
    if step.seconds is not None and step.seconds >= rules.slow_step:
        flags |= Is.SLOW
    if flags & Is.BRIEF and _speaks_of_waiting(step.text):
        flags |= Is.STATUS
    if len(call.identity) >= _BULKY_CHARACTERS:
        flags |= Is.BULKY
    if flags & Is.BRIEF and not call.words and not flags & Is.COMMAND:
        flags |= Is.PROBE
        # An unknown tool that takes nothing and says next to nothing.
        flags |= Is.MAY_SLEEP if not (call.flags or fruitless) and flags & Is.ONE_WORD else 0
    if flags & Is.MAY_SLEEP and flags & Is.RECEIPT:
        flags &= ~Is.ENDED  # its "done" is about the pause
    flags |= _declared(action.tool, rules)

    # In add_task(list, description) -> "ok", the description is what the call is for.
    stores_it = not fruitless and not flags & (Is.READ | Is.SLEEP) and flags & (Is.BRIEF | Is.EDIT)
    narration = call.narration if stores_it else ""
    if call.limits and not fruitless and flags & (Is.EDIT | Is.RECEIPT):
        narration += call.limits  # as in set_config(service, timeout) -> "ok"
    if not flags & (Is.FAILED | Is.PENDING) and (number := _round(step.text, action.arguments)):
        flags |= Is.TICKED_OFF
        narration += "" if fruitless else number
    may_offer = not fruitless and (flags & Is.BRIEF or not flags & (Is.READ | Is.WRITES))
    return Mark(
        call=digest(call.identity + narration),
        result=result.exact,
        outline=result.outline,
        gist=result.gist,
        operation=digest(call.operation),
        values=digest(call.values + narration),
        terms=_terms(call),
        flags=flags,
        handles=_short_hashes(call.handles),
        offers=_short_hashes(_offers(call, result)) if may_offer else (),
        subject=digest(call.subject) if call.subject else 0,
        lines=result.lines,
        footer=result.footer,
    )


def _round(remark: str, arguments: str) -> str:
    """Which of a stated number of rounds this is, as when a test is run ten times to be sure."""
    for text in (remark[:_SHORT_REMARK], arguments[-_SHORT_REMARK:]):
        if (found := _ROUND.search(text)) and int(found[1]) <= int(found[2]):
            return found[1]
    return ""


def _offers(call: Call, result: Result) -> list[bytes]:
    echo = set(call.words)
    handed_out = [word for word in known.words(result.opening) if word not in echo]
    # Two commands that name one thing are more often two tries than a launch and its poll.
    named = [] if call.flags & Is.COMMAND else [word for word in call.handles if len(word) > 1]
    return handed_out[:_MOST_OFFERS] + named


def _short_hashes(found: list[bytes]) -> tuple[int, ...]:
    return tuple([crc & 0xFFFF for crc in map(crc32, found)]) if found else ()


def _speaks_of_waiting(text: str) -> bool:
    if not 0 < len(text) <= _SHORT_REMARK:
        return False
    # "Wait, that is wrong" is a second thought.
    found = known.words(encode(text.replace("Wait,", "").replace("wait,", "")))
    return known.WAITING_TALK.within(found, known.as_line(found))


def _bounded(marks: dict[tuple[int, int], Mark]) -> tuple[Mark, ...]:
    """A very wide fan-out keeps some marks, and one that stands for all the rest."""
    if len(marks) <= _MOST_MARKS:
        return tuple(marks.values())
    keys = sorted(marks)
    rest = digest(repr(keys[_MOST_MARKS - 1 :]))
    others = Mark(rest, rest, rest, rest, rest, rest, terms=0, flags=0)
    return (*(marks[key] for key in keys[: _MOST_MARKS - 1]), others)
