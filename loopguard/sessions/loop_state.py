"""Feeds a request's new steps to its thread's loop tracker."""

import logging
import time
from typing import NamedTuple

from msgspec.structs import replace
from xxhash import xxh3_64_digest

from loopguard.loops import Fingerprint, LoopRules, LoopTracker, fingerprint, pair_text_calls
from loopguard.loops.escalation import horizons
from loopguard.loops.fingerprints import Kind
from loopguard.sessions.lineage import Lineage
from loopguard.sessions.session_loops import RequestKey, SessionLoops
from loopguard.sessions.turn_cache import Turn
from loopguard.steps import Compacted, Step, ThreadItem, UserMessage
from loopguard.wire import notes
from loopguard.wire.apis.base import Entry
from loopguard.wire.request import Request

log = logging.getLogger("loopguard")


# Of a history that we meet for the first time, this many steps are judged. Only if they repeat
# themselves, as in a long wait, can older ones matter.
_FIRST_LOOK = 48
_CUT_BY_US = "[LoopGuard] This reply was cut"
_STOPPED_BY_US = "[LoopGuard] This work was cut short"
_REPLIES_IN_A_STEP = 4  # aider adds replies of its own
_RAN_AWAY = "repeated one passage"  # cut for the model's own fault, so it counts
_PROMPT_SKETCHED, _SKETCH_WORDS, _PROMPTS_KEPT = 2_000, 24, 6


class LoopState(NamedTuple):
    tracker: LoopTracker
    parent: str = ""  # the turn whose tracker this one grew from
    fingerprints: tuple[Fingerprint, ...] = ()
    note_due: bool = False
    stopped: bool = False  # the thread has had its stop already
    resumes: int | None = None  # the session's count when its past was judged, if it has one
    quiet: bool = False  # nothing has happened since a compaction, so there is nothing to act on
    # For a call without history: sketches of its thread's latest prompts, and whether it is so
    # unlike them that it counts as a person's new message.
    prompts: tuple[bytes, ...] = ()
    new_subject: bool = False
    wants_text: bool = False  # the prompt and the reply's text will be needed when the call ends


def judge(
    request: Request, lineage: Lineage, rules: LoopRules, session: SessionLoops | None = None
) -> LoopState:
    """Judge a request's thread, and its session. A fault here never fails the request."""
    try:
        loop_state = _judge_thread(request, lineage, rules)
        return _judge_session(request, lineage, loop_state, session) if session else loop_state
    except Exception:
        log.exception("Loop detection failed on a request, which goes ahead unjudged")
        return LoopState(LoopTracker(rules))


def request_key(
    request: Request, lineage: Lineage, fingerprints: tuple[Fingerprint, ...]
) -> RequestKey:
    """Made of hashes, so that it is the same after the request's content has been released."""
    setting = hash((request.piece_keys(), request.options.model))
    opening = None
    if not (request.stateful or request.reply_starts(1)):
        messages = () if lineage.alone else tuple(item.digest for item in fingerprints)
        opening = hash((setting, messages or request.chain()))
    session = lineage.owner, lineage.session, lineage.attempt
    return RequestKey(session, setting, hash((setting, request.chain())), opening)


def _judge_session(
    request: Request, lineage: Lineage, loop_state: LoopState, session: SessionLoops
) -> LoopState:
    """Add what the session's other requests show, unless the thread has a finding of its own."""
    key = request_key(request, lineage, loop_state.fingerprints)
    is_summary = key.opening is not None and any(
        p.kind is Kind.COMPACTED for p in loop_state.fingerprints
    )
    if is_summary and not lineage.parent and (before := session.before_compaction(key)):
        tracker = replace(before.after(Fingerprint(Kind.COMPACTED)), note_due=False)
        return loop_state._replace(tracker=tracker, quiet=True)
    if session.wants_text(key):
        loop_state = loop_state._replace(wants_text=True)
    if (finding := loop_state.tracker.finding) and finding.of_session:  # left by a rejected turn
        tracker = replace(loop_state.tracker, finding=None, note_due=False)
        loop_state = loop_state._replace(tracker=tracker, note_due=False, stopped=False)
    if loop_state.tracker.finding or not (found := session.stall(key)):
        return loop_state
    stall, resumes = found
    tracker = loop_state.tracker.across_requests(stall)
    if tracker.finding is None:
        return loop_state
    stopped = stall.count > horizons(tracker.rules)[stall.kind].stop
    return loop_state._replace(
        tracker=tracker, note_due=tracker.note_due, stopped=stopped, resumes=resumes
    )


def _judge_thread(request: Request, lineage: Lineage, rules: LoopRules) -> LoopState:
    parent = lineage.parent
    if lineage.alone:
        return _judge_alone(request, parent, rules)
    if parent is None and (same := lineage.same):  # a retry of a turn that was judged afresh
        record, due = same.record, same.tracker.note_due
        stopped = record.stopped and _ends_in_our_stop(request)
        return LoopState(
            same.tracker, record.parent, record.fingerprints, due, stopped, record.resumes
        )
    if parent is None or parent.record.alone:
        reply = parent.reply if parent and request.stateful else None
        loop_state = _fold(LoopTracker(rules), _latest(request, _FIRST_LOOK, reply), rules)
        repetitive = 2 * len({seen.preview for seen in loop_state.fingerprints}) < _FIRST_LOOK
        if repetitive and len(loop_state.fingerprints) >= _FIRST_LOOK:
            loop_state = _fold(LoopTracker(rules), _latest(request, rules.memory, reply), rules)
        finding = loop_state.tracker.finding
        return loop_state._replace(
            stopped=bool(finding and finding.stop and _ends_in_our_stop(request))
        )

    reply = parent.reply if request.stateful and not parent.record.denied else None
    new = request.thread_items(lineage.start, reply)
    if parent.call.ended_at:  # time spent awaiting a person's approval is not the agent's
        seconds = max(time.time() - max(parent.call.ended_at, parent.released_at), 0)
        # Where the user's role carries results, a prompt answer to a stop is the program's.
        writes_calls = not request.has_tools and bool(parent.tracker.recent)
        is_automatic = parent.record.stopped and writes_calls and seconds < rules.slow_step
        new = [] if is_automatic else _timed(new, seconds)
    new = pair_text_calls(_without_cut_replies(new), request.has_tools)
    steps = [item for item in new if isinstance(item, Step)]
    if lineage.compacted:  # the user's role now holds a summary, which is no person's word
        new = [Compacted(), *steps]
    loop_state = _fold(parent.tracker, new, rules)
    if (
        parent.tracker.note_due
        and loop_state.tracker.finding
        and notes.had_no_place(request, lineage.start)
    ):
        loop_state = loop_state._replace(note_due=True)
    return loop_state._replace(
        parent=parent.call.id,
        stopped=parent.record.stopped,
        resumes=parent.record.resumes,
        quiet=lineage.compacted and not steps,
    )


def _ends_in_our_stop(request: Request) -> bool:
    """For a client that rearranges its history, so that the stopped turn cannot be found."""
    items = _latest(request, _REPLIES_IN_A_STEP, None)
    last = next((item for item in reversed(items) if isinstance(item, Step)), None)
    return last is not None and _STOPPED_BY_US in last.text


def _timed(items: list[ThreadItem], seconds: float) -> list[ThreadItem]:
    """Give the time since the last reply to what followed it, unless several steps share it."""
    if sum(isinstance(item, Step) for item in items) != 1:
        return items
    return [
        item if isinstance(item, Compacted) else item._replace(seconds=seconds) for item in items
    ]


def _without_cut_replies(items: list[ThreadItem]) -> list[ThreadItem]:
    """Drop a reply that a limit of ours cut short, and the client's request to go on with it."""
    kept: list[ThreadItem] = []
    was_cut = False
    for item in items:
        if isinstance(item, Step):
            was_cut = not item.actions and _CUT_BY_US in item.text and _RAN_AWAY not in item.text
        if not (was_cut and isinstance(item, Step | UserMessage)):
            kept.append(item)
        was_cut &= isinstance(item, Step)
    return kept


def _judge_alone(request: Request, parent: Turn | None, rules: LoopRules) -> LoopState:
    """Its own step is known only once it is answered, so this is about the calls before it."""
    words = set(request.prompt(_PROMPT_SKETCHED).lower().split())
    hashes = sorted(map(xxh3_64_digest, (word.encode(errors="replace") for word in words)))
    sketch = bytes(digest[-1] for digest in hashes[:_SKETCH_WORDS])
    if parent is None:
        return LoopState(LoopTracker(rules), prompts=(sketch,))
    record, own = parent.record, set(sketch)
    loop_state = LoopState(
        parent.tracker, parent.call.id, (), record.note_due, record.stopped, record.resumes
    )
    familiar = any(3 * len(own & set(old)) >= len(own | set(old)) for old in record.prompts)
    return loop_state._replace(
        prompts=(*record.prompts[1 - _PROMPTS_KEPT :], sketch),
        new_subject=parent.tracker.finding is not None and not familiar,
    )


def _latest(request: Request, steps: int, before: Entry | None) -> list[ThreadItem]:
    starts = request.reply_starts(steps)
    start, before = (starts[-1], None) if len(starts) == steps else (0, before)
    return pair_text_calls(request.thread_items(start, before), request.has_tools)


def _fold(tracker: LoopTracker, thread_items: list[ThreadItem], rules: LoopRules) -> LoopState:
    fingerprints = tuple(
        fingerprint(happening, rules) for happening in thread_items[-rules.memory :]
    )
    due = False
    for seen in fingerprints:
        tracker = tracker.after(seen)
        due = tracker.finding is not None and (due or tracker.note_due)
    return LoopState(tracker, "", fingerprints, due)
