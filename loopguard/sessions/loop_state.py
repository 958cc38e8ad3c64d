"""Feeds a request's new steps to its thread's loop tracker."""

import logging
import time

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from loopguard.loops import Fingerprint, LoopRules, LoopTracker, fingerprint, pair_text_calls
from loopguard.loops.escalation import horizons
from loopguard.loops.fingerprints import Kind
from loopguard.sessions.lineage import Lineage
from loopguard.sessions.session_loops import RequestKey, SessionHistory, SessionLoops
from loopguard.sessions.turn_cache import Turn
from loopguard.steps import Compacted, Step, ThreadItem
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
_PROMPT_SKETCHED = 2_000  # characters
_SKETCH_WORDS = 24
_PROMPTS_KEPT = 6


class LoopState(msgspec.Struct):
    """What loop detection makes of one request."""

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
    request: Request, lineage: Lineage, rules: LoopRules, sessions: SessionLoops
) -> LoopState:
    """Judge a request's thread, and its session. A fault here never fails the request."""
    try:
        if lineage.alone:
            state = _judge_alone(request, lineage.parent, rules)
        elif lineage.parent and not lineage.parent.record.alone:
            state = _judge_new_steps(request, lineage, lineage.parent, rules)
        else:
            state = _judge_history(request, lineage, rules)
        key = lineage.request_key = _request_key(request, lineage, state.fingerprints)
        _judge_session(state, lineage, key, sessions.find(key, time.time()))
        return state
    except Exception:
        log.exception("Loop detection failed on a request, which goes ahead unjudged")
        return LoopState(LoopTracker(rules))


def _judge_new_steps(
    request: Request, lineage: Lineage, parent: Turn, rules: LoopRules
) -> LoopState:
    """Judge what a request adds to the turn that it extends."""
    record = parent.record
    reply = parent.reply if not record.denied and request.stateful else None
    new = request.thread_items(lineage.start, reply)
    if parent.call.ended_at:  # time spent awaiting a person's approval is not the agent's
        seconds = max(time.time() - max(parent.call.ended_at, parent.released_at), 0)
        # Where the user's role carries results, a prompt answer to a stop is the program's.
        writes_calls = not request.has_tools and bool(parent.tracker.recent)
        is_automatic = record.stopped and writes_calls and seconds < rules.slow_step
        new = [] if is_automatic else _timed(new, seconds)
    new = pair_text_calls(_without_cut_replies(new), request.has_tools)
    if lineage.compacted:  # the user's role now holds a summary, which is no person's word
        new = [Compacted(), *(item for item in new if isinstance(item, Step))]

    state = _fold(parent.tracker, new, rules)
    state.parent, state.stopped, state.resumes = parent.call.id, record.stopped, record.resumes
    state.quiet = lineage.compacted and len(new) == 1
    if parent.tracker.note_due and state.tracker.finding:
        state.note_due |= notes.had_no_place(request, lineage.start)
    return state


def _judge_history(request: Request, lineage: Lineage, rules: LoopRules) -> LoopState:
    """Judge the history that a request carries, when no earlier turn has a state to go on from."""
    parent = lineage.parent
    if parent is None and (same := lineage.same):  # a retry, whose history has been judged
        record, due = same.record, same.tracker.note_due
        stopped = record.stopped and _ends_in_our_stop(request)
        return LoopState(
            same.tracker, record.parent, record.fingerprints, due, stopped, record.resumes
        )
    reply = parent.reply if parent and request.stateful else None
    state = _fold(LoopTracker(rules), _latest(request, _FIRST_LOOK, reply), rules)
    steps = state.fingerprints
    if len(steps) >= _FIRST_LOOK and 2 * len({step.preview for step in steps}) < _FIRST_LOOK:
        state = _fold(LoopTracker(rules), _latest(request, rules.memory, reply), rules)
    state.stopped = state.tracker.stopped and _ends_in_our_stop(request)
    return state


def _request_key(
    request: Request, lineage: Lineage, fingerprints: tuple[Fingerprint, ...]
) -> RequestKey:
    setting, chain = hash((request.piece_keys(), request.options.model)), request.chain()
    opening = None
    if lineage.first:
        opening = hash((setting, tuple([item.digest for item in fingerprints]) or chain))
    session = lineage.owner, lineage.session, lineage.attempt
    return RequestKey(session, setting, hash((setting, chain)), opening)


def _judge_session(
    state: LoopState, lineage: Lineage, key: RequestKey, history: SessionHistory
) -> None:
    """Add what the session's other requests show, unless the thread has a finding of its own."""
    is_summary = lineage.first and any(item.kind is Kind.COMPACTED for item in state.fingerprints)
    if is_summary and not lineage.parent and (before := history.before_compaction(key)):
        state.tracker = replace(before.after(Fingerprint(Kind.COMPACTED)), note_due=False)
        state.quiet = True
        return
    state.wants_text = history.wants_text(key)
    if finding := state.tracker.finding:
        if not finding.of_session:
            return
        # A rejected turn left it there.
        state.tracker = replace(state.tracker, finding=None, note_due=False)
        state.note_due = state.stopped = False
    if (stall := history.stall(key)) and (tracker := state.tracker.across_requests(stall)).finding:
        state.tracker, state.note_due, state.resumes = tracker, tracker.note_due, history.resumes
        state.stopped = stall.count > horizons(tracker.rules)[stall.kind].stop


def _ends_in_our_stop(request: Request) -> bool:
    """For a client that rearranges its history, so that the stopped turn cannot be found."""
    items = _latest(request, _REPLIES_IN_A_STEP, None)
    last = next((item for item in reversed(items) if isinstance(item, Step)), None)
    return last is not None and _STOPPED_BY_US in last.text


def _timed(items: list[ThreadItem], seconds: float) -> list[ThreadItem]:
    """Give the time since the last reply to what followed it, unless several steps share it."""
    if list(map(type, items)).count(Step) != 1:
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
            if not was_cut:
                kept.append(item)
        elif was_cut:
            was_cut = False
        else:
            kept.append(item)
    return kept


def _judge_alone(request: Request, parent: Turn | None, rules: LoopRules) -> LoopState:
    """Judge a call with neither tools nor history by the calls before it: it has no step yet."""
    words = set(request.prompt(_PROMPT_SKETCHED).lower().split())
    hashes = sorted(map(xxh3_64_digest, (word.encode(errors="replace") for word in words)))
    sketch = bytes(digest[-1] for digest in hashes[:_SKETCH_WORDS])
    if parent is None:
        return LoopState(LoopTracker(rules), prompts=(sketch,))
    record, own = parent.record, set(sketch)
    state = LoopState(
        parent.tracker, parent.call.id, (), record.note_due, record.stopped, record.resumes
    )
    state.prompts = (*record.prompts[1 - _PROMPTS_KEPT :], sketch)
    state.new_subject = parent.tracker.finding is not None and not any(
        3 * len(own.intersection(old)) >= len(own.union(old)) for old in record.prompts
    )
    return state


def _latest(request: Request, steps: int, before: Entry | None) -> list[ThreadItem]:
    """The request's last steps. `before` is a stored reply that precedes all of its items."""
    starts = request.reply_starts(steps)
    start, before = (starts[-1], None) if len(starts) == steps else (0, before)
    return pair_text_calls(request.thread_items(start, before), request.has_tools)


def _fold(tracker: LoopTracker, items: list[ThreadItem], rules: LoopRules) -> LoopState:
    """Show items to a tracker. A note stays due while the loop that earned it goes on."""
    fingerprints, due = [], False
    for item in items[-rules.memory :]:
        fingerprints.append(fingerprint(item, rules))
        tracker = tracker.after(fingerprints[-1])
        due = tracker.finding is not None and (due or tracker.note_due)
    return LoopState(tracker, "", tuple(fingerprints), due)
