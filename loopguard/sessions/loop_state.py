"""Feeds a request's new steps to its thread's watch."""

import logging
import time
from typing import NamedTuple

from xxhash import xxh3_64_digest

from loopguard.loops import Fingerprint, LoopRules, LoopTracker, fingerprint
from loopguard.sessions.lineage import Lineage
from loopguard.sessions.turn_cache import Turn
from loopguard.steps import Compacted, Step, ThreadItem
from loopguard.wire.apis.base import Entry
from loopguard.wire.request import Request

log = logging.getLogger("loopguard")


# Of a history that we meet for the first time, this many steps are judged. Only if they repeat
# themselves, as in a long wait, can older ones matter.
_FIRST_LOOK = 48
_PROMPT_SKETCHED, _SKETCH_WORDS, _PROMPTS_KEPT = 2_000, 24, 6


class Judgement(NamedTuple):
    watch: LoopTracker
    parent: str = ""  # the turn whose watch this one grew from
    prints: tuple[Fingerprint, ...] = ()
    note_due: bool = False
    stopped: bool = False  # the thread has had its stop already
    resumes: int | None = None  # the session's count when its past was judged, if it has one
    quiet: bool = False  # nothing has happened since a compaction, so there is nothing to act on
    # For a call without history: sketches of its thread's latest prompts, and whether it is so
    # unlike them that it counts as a person's new message.
    prompts: tuple[bytes, ...] = ()
    new_subject: bool = False


def judge(request: Request, lineage: Lineage, rules: LoopRules) -> Judgement:
    try:
        return _judge(request, lineage, rules)
    except Exception:
        log.exception("Loop detection failed on a request, which goes ahead unjudged")
        return Judgement(LoopTracker(rules))


def _judge(request: Request, lineage: Lineage, rules: LoopRules) -> Judgement:
    parent = lineage.parent
    if lineage.alone:
        return _judge_alone(request, parent, rules)
    if parent is None and (same := lineage.same):  # a retry of a turn that was judged afresh
        memo, due = same.memo, same.watch.note_due
        return Judgement(same.watch, memo.parent, memo.prints, due, resumes=memo.resumes)
    if parent is None or parent.memo.alone:
        reply = parent.reply if parent and request.stateful else None
        judgement = _fold(LoopTracker(rules), _latest(request, _FIRST_LOOK, reply), rules)
        repetitive = 2 * len({seen.preview for seen in judgement.prints}) < _FIRST_LOOK
        if repetitive and len(judgement.prints) >= _FIRST_LOOK:
            judgement = _fold(LoopTracker(rules), _latest(request, rules.memory, reply), rules)
        return judgement

    reply = parent.reply if request.stateful and not parent.memo.denied else None
    new = request.thread_items(lineage.start, reply)
    steps = [at for at, happening in enumerate(new) if isinstance(happening, Step)]
    if len(steps) == 1 and parent.call.ended_at and isinstance(step := new[steps[0]], Step):
        new[steps[0]] = step._replace(seconds=max(time.time() - parent.call.ended_at, 0))
    if lineage.compacted:  # the user's role now holds a summary, which is no person's word
        new = [Compacted(), *(new[at] for at in steps)]
    return _fold(parent.watch, new, rules)._replace(
        parent=parent.call.id,
        stopped=parent.memo.stopped,
        resumes=parent.memo.resumes,
        quiet=lineage.compacted and not steps,
    )


def _judge_alone(request: Request, parent: Turn | None, rules: LoopRules) -> Judgement:
    """Its own step is known only once it is answered, so this is about the calls before it."""
    words = set(request.prompt(_PROMPT_SKETCHED).lower().split())
    hashes = sorted(map(xxh3_64_digest, (word.encode(errors="replace") for word in words)))
    sketch = bytes(digest[-1] for digest in hashes[:_SKETCH_WORDS])
    if parent is None:
        return Judgement(LoopTracker(rules), prompts=(sketch,))
    memo, own = parent.memo, set(sketch)
    judgement = Judgement(
        parent.watch, parent.call.id, (), memo.note_due, memo.stopped, memo.resumes
    )
    familiar = any(3 * len(own & set(old)) >= len(own | set(old)) for old in memo.prompts)
    return judgement._replace(
        prompts=(*memo.prompts[1 - _PROMPTS_KEPT :], sketch),
        new_subject=parent.watch.finding is not None and not familiar,
    )


def _latest(request: Request, steps: int, before: Entry | None) -> list[ThreadItem]:
    starts = request.reply_starts(steps)
    return (
        request.thread_items(starts[-1])
        if len(starts) == steps
        else request.thread_items(0, before)
    )


def _fold(watch: LoopTracker, thread_items: list[ThreadItem], rules: LoopRules) -> Judgement:
    prints = tuple(fingerprint(happening, rules) for happening in thread_items[-rules.memory :])
    due = False
    for seen in prints:
        watch = watch.after(seen)
        due = watch.finding is not None and (due or watch.note_due)
    return Judgement(watch, "", prints, due)
