"""Reduce a step or a message to its fingerprint."""

import re
from itertools import pairwise

from msgspec.structs import replace

from loopguard.loops.classify.call import ClassifiedCall, classify_call
from loopguard.loops.classify.outcome import MESSAGE
from loopguard.loops.classify.result import classify_result
from loopguard.loops.fingerprints import (
    CallFingerprint,
    Fingerprint,
    Flag,
    Kind,
    digest,
    encode,
    short_hashes,
)
from loopguard.loops.hints import RESULT, TALK, ids, words
from loopguard.loops.parse import arguments
from loopguard.loops.parse.replies import reply_fingerprint, with_action
from loopguard.loops.parse.text_calls import text_call
from loopguard.loops.parse.user_messages import message_fingerprint
from loopguard.loops.previews import call_preview
from loopguard.loops.settings import LoopRules
from loopguard.steps import Action, Step, ThreadItem, UserMessage

_MAX_MARKS = 32
_MAX_TERMS = 32
_MAX_PREVIEWS = 3
_MAX_IDS = 8
_SHORT_REMARK = 200
# With any of these, narration and tuning are never what a call is for.
_HAS_A_PURPOSE = Flag.FAILED | Flag.NOTHING | Flag.READ | Flag.COMMAND | Flag.WAITS
_PAUSES = Flag.WAITS | Flag.SLEEP
_MAY_PASS = Flag.SLOW | Flag.TRANSIENT | Flag.THROTTLED | Flag.UNSETTLED | Flag.PENDING
_NEGATIONS = RESULT.words["negation"] | {b"t"}  # "isn't" is split into two words
# "Run 4 of 10" excuses a repeat, since it has an end in sight. "Step 4 of 200" has none.
_MAX_ROUNDS = 20
_ROUND = re.compile(r"(?:(?<=[A-Za-z] )|(?<=[(\[#]))(\d{1,3})(?: of |/)(\d{1,3})\b")


def fingerprint(item: ThreadItem, rules: LoopRules) -> Fingerprint:
    if isinstance(item, UserMessage):
        return message_fingerprint(item)
    if not isinstance(item, Step):
        return Fingerprint(Kind.COMPACTED)
    if not item.actions:
        return _of_reply(item, rules)

    # Equal calls in one turn are one: the model made them before it saw any result.
    marks: dict[tuple[int, int], CallFingerprint] = {}
    previews: list[str] = []
    for action in item.actions:
        call = classify_call(action.tool, action.arguments, rules)
        mark = _of_call(action, call, item, rules)
        marks[mark.call, mark.result] = mark
        if len(previews) < _MAX_PREVIEWS:
            previews.append(call_preview(action.tool, call.shown))
    if len(item.actions) > _MAX_PREVIEWS:
        previews.append(f"{len(item.actions) - _MAX_PREVIEWS} more")
    kept = tuple(marks.values()) if len(marks) <= _MAX_MARKS else _sample(marks)
    return Fingerprint(Kind.CALLS, " + ".join(previews), kept, seconds=item.seconds)


def second_opinion(stuck: bool, remark: str = "") -> Fingerprint:
    """A verdict on a thread's finding, for `LoopTracker.after`. `remark` is added to the note."""
    return Fingerprint(Kind.OPINION, flags=Flag.STUCK if stuck else 0, remark=remark)


def _of_reply(step: Step, rules: LoopRules) -> Fingerprint:
    reply = reply_fingerprint(step.text, step.prompt)
    if step.prompt is None or not (action := text_call(step.text)):
        return reply
    call = classify_call(action.tool, action.arguments, rules)
    if call.flags & Flag.EXEMPT:
        return reply
    reply = with_action(reply, digest(call.identity), step.text, step.prompt)
    preview = call_preview(action.tool, call.shown)
    return replace(reply, preview=preview, flags=reply.flags | call.flags)


def _of_call(action: Action, call: ClassifiedCall, step: Step, rules: LoopRules) -> CallFingerprint:
    mark = classify_result(action.result, action.failed, call)
    flags = call.flags | mark.flags
    if step.seconds is not None and step.seconds >= rules.slow_step:
        flags |= Flag.SLOW
    may_be_a_look = flags & Flag.BRIEF or not flags & Flag.NO_LOOK
    if step.text and may_be_a_look and not flags & Flag.FAILED and _speaks_of_waiting(step.text):
        flags |= Flag.UNSETTLED
    if flags & Flag.FAILED and _speaks_of_wanting_failure(step.text, call):
        flags |= Flag.MEANT_TO_FAIL
    if flags & Flag.WAITS and _failed_without_waiting(action.result, flags):
        # Its name was misleading, so only its arguments can still show a pause.
        flags = flags & ~_PAUSES | classify_call("", action.arguments, rules).flags & _PAUSES

    extra = "" if flags & _HAS_A_PURPOSE else _payload(call, flags)
    if (number := _round(step.text, action.arguments)) and not flags & (Flag.FAILED | Flag.PENDING):
        flags |= Flag.COUNTED
        extra += "" if flags & Flag.NOTHING else number
    handles = ids(call.words)[:_MAX_IDS] + (call.handles() if flags & Flag.BRIEF else [])
    return replace(
        mark,
        flags=flags,
        call=digest(call.identity + extra),
        operation=digest(call.operation),
        values=digest("\0".join([call.tool, *sorted(call.values)]) + extra),
        template=digest(call.template() + extra),
        subject=digest(call.subject) if call.subject else 0,
        tool=digest(call.tool) & 0xFFFF | 1,
        handles=tuple(short_hashes(handles)),
        terms=tuple(sorted(set(short_hashes(call.terms())))[:_MAX_TERMS]),
    )


def _failed_without_waiting(result: str, flags: int) -> bool:
    """A wait that runs out takes time, or says that it timed out or that the failure may pass."""
    if not flags & Flag.FAILED or flags & _MAY_PASS:
        return False
    ends = f"{result[:MESSAGE]} {result[-MESSAGE:]}"
    return "timeout" not in RESULT.find(words(encode(ends)))


def _payload(call: ClassifiedCall, flags: int) -> str:
    """In add_task(list, description) or set_config(timeout), those are what the call is for."""
    if not flags & (Flag.BRIEF | Flag.WRITE) or not (call.narration or call.tuning):
        return ""
    told = [value for name, value, _ in call.narration if "motive" not in arguments.hints(name)]
    tuning = [value for _, value, _ in call.tuning] if flags & Flag.WRITE else []
    return "\0".join(told) + "\0".join(tuning)


def _round(remark: str, sent: str) -> str:
    """Which of a stated number of rounds this is, as when a test is run ten times to be sure."""
    for text in (remark[:_SHORT_REMARK], sent[-_SHORT_REMARK:]):
        if (found := _ROUND.search(text)) and int(found[1]) <= int(found[2]) <= _MAX_ROUNDS:
            return found[1]
    return ""


def _speaks_of_waiting(text: str) -> bool:
    if len(text) > _SHORT_REMARK:
        return False
    # "Wait, that is wrong" is a second thought.
    text = text.replace("Wait,", "").replace("wait,", "")
    return "waiting" in TALK.find(words(encode(text)))


def _speaks_of_wanting_failure(text: str, call: ClassifiedCall) -> bool:
    remarks = [text[:_SHORT_REMARK], text[-_SHORT_REMARK:]]
    remarks += [value[:_SHORT_REMARK] for _, value, _ in call.narration]
    said = words(encode(" ".join(remarks)))
    affirmed = [word for before, word in pairwise([b"", *said]) if before not in _NEGATIONS]
    return "meant_to_fail" in TALK.find(affirmed)


def _sample(marks: dict[tuple[int, int], CallFingerprint]) -> tuple[CallFingerprint, ...]:
    """A very wide fan-out keeps some calls, and one that stands for all the rest."""
    keys = sorted(marks)
    rest = digest(repr(keys[_MAX_MARKS - 1 :]))
    others = CallFingerprint(rest, rest, rest, rest, rest, rest, rest, tool=1)
    return (*(marks[key] for key in keys[: _MAX_MARKS - 1]), others)
