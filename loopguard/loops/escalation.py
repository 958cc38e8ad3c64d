"""How long each kind of stall may last before it earns a note, and before it earns a stop.

A horizon of n means that the n-th sighting gets there, the first included. So a stall adds
1/(n - 1) to a tally, 1 is the limit, and a mixture of stalls adds up. There are three tallies.
A step that brings something new takes a little from the sure one and empties the other two.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec

from loopguard.loops.settings import LoopRules

FULL = 1 - 1e-9  # a tally's limit, less what adding fractions may lose
_TallyName = Literal["sure", "doubtful", "waiting", "none"]


class Horizon(NamedTuple):
    """The sightings at which one kind of stall earns a note and a stop."""

    detector: str
    note: int
    stop: int
    tally: _TallyName  # with none, only its own count matters
    meaning: str


class Tally(msgspec.Struct, frozen=True, gc=False):
    """Stalls so far, and the share of a note and of a stop that they add up to."""

    steps: int = 0
    note: float = 0
    stop: float = 0

    def plus(self, horizon: Horizon, weight: float) -> "Tally":
        # Capped, so that a thread which recovers is soon trusted again.
        note = min(self.note + weight / max(horizon.note - 1, 1), 2)
        return Tally(self.steps + 1, note, min(self.stop + weight / (horizon.stop - 1), 1.2))

    def after_gain(self, rules: LoopRules, worked: bool) -> "Tally":
        """A new attempt that fails puts off a note, but not a stop."""
        if not self.steps:
            return self
        note = max(self.note - 1 / rules.note_after, 0)
        stop = max(self.stop - 1 / (rules.stop_after - 1), 0) if worked else self.stop
        return Tally(max(self.steps - 1, 1), note, stop) if note or stop else Tally()


def horizons(rules: LoopRules) -> dict[str, Horizon]:
    searches = rules.search_note_after, rules.search_stop_after
    return _table(rules.note_after, rules.stop_after, *searches, rules.max_polls)


@lru_cache(maxsize=16)
def _table(
    note: int, stop: int, search_note: int, search_stop: int, polls: int
) -> dict[str, Horizon]:
    sooner = max(stop - 1, min(note + 2, stop))
    half = max(polls // 2, 2)
    long = max(half, stop)
    longest = max(polls, stop)
    far = 3 * max(polls, search_stop, stop)
    rows: dict[str, tuple[str, int, int, _TallyName, str]] = {
        # The same call.
        "repeat": ("repeat", note, stop, "sure", "the same call and result"),
        "fruitless": ("repeat", note, sooner, "sure", "the same call fails or finds nothing again"),
        "return": ("repeat", note + 1, stop, "sure", "back to an earlier call and result"),
        "cycle": ("cycle", note + 1, stop, "sure", "the same round of calls and results"),
        "undo": ("undo", note, stop, "sure", "an edit is undone or made again"),
        "counter": ("repeat", note + 2, stop + 3, "sure", "only a counter or a length changed"),
        "drift": ("repeat", 2 * note + 2, 3 * stop - 2, "doubtful", "only numbers changed"),
        "jitter": ("repeat", 2 * note + 2, long, "doubtful", "a short text's numbers changed"),
        "draw": ("repeat", 3 * note, longest, "doubtful", "its answers come and go"),
        "count": ("repeat", far // 3, far, "doubtful", "the answer is a counter"),
        # Different calls with one answer.
        "failure": ("failure", note + 1, stop, "sure", "another attempt, the same failure"),
        "failing item": ("failure", stop, far, "doubtful", "another item, the same failure"),
        "wanted failure": ("failure", note + 1, longest, "doubtful", "it is meant to fail"),
        "failing edit": ("failure", note + 1, 2 * stop, "sure", "another edit, the same failure"),
        "thrash": ("failure", stop + 4, 7 * stop, "none", "the same failure after a change"),
        "rerun": ("failure", 3 * stop - 1, far, "none", "one check again, and still no better"),
        "miss": ("search", search_note, search_stop, "doubtful", "nothing found"),
        "reworded miss": ("search", search_note, search_note + 2, "sure", "nothing found again"),
        "empty page": ("search", search_note, search_stop + 2, "doubtful", "another empty page"),
        "reworded": ("similar", note + 1, stop + 1, "sure", "a similar call, the same answer"),
        "said again": ("similar", note + 1, stop + 3, "sure", "one sentence in other words"),
        "unmoved": ("similar", stop, stop + 4, "doubtful", "another call, the same answer"),
        "dominant": ("similar", stop + 3, stop + 5, "sure", "most recent steps got this answer"),
        "stale": ("similar", 2 * stop, 3 * stop - 1, "none", "a long run of old answers"),
        "same hits": ("similar", note + 1, far, "doubtful", "another query, the same hits"),
        "same answer": ("similar", stop, far, "doubtful", "one answer to many inputs"),
        "reread": ("reread", note + 2, 2 * stop + 1, "doubtful", "lines that were just seen"),
        "closer look": ("reread", note + 2, far, "doubtful", "a part of what was just seen"),
        "same page": ("reread", note + 2, 3 * stop + 3, "doubtful", "the same web page"),
        # Waits.
        "poll": ("wait", half, polls, "waiting", "work goes on"),
        "pause": ("wait", max(polls // 4, 2), polls, "waiting", "a look after a pause"),
        "late pause": ("wait", stop, polls, "waiting", "a pause, but it looks over"),
        "launched": ("wait", note, polls, "waiting", "a look at something that was started"),
        "unsettled": ("wait", note, long, "waiting", "it could be a wait"),
        "empty look": ("wait", note, 4 * stop, "waiting", "nothing yet, after an action"),
        "status": ("wait", note, 2 * stop, "waiting", "only its name suggests a wait"),
        "retry": ("repeat", stop, 3 * stop, "waiting", "a failure that invites a retry"),
        # A message that comes again, and an agent that answers it as before.
        "fed back": ("wait", note + 1, stop + 4, "waiting", "a script repeats the task"),
        "asked again": ("wait", 2 * stop + 1, 3 * stop, "waiting", "asked again at once"),
        "asked later": ("wait", far // 3, far, "waiting", "asked again after a while"),
        # Replies without calls.
        "restated": ("text", note, stop, "none", "the same reply"),
        "rephrased": ("text", note, 2 * stop, "none", "the same reply in other words"),
        "same action": ("repeat", note, stop, "none", "the same action, nothing new seen"),
        "idle action": ("wait", half, polls, "none", "the same pause, nothing new seen"),
        "empty reply": ("text", note + 1, stop + 2, "none", "the same request, an empty reply"),
        "handed back": ("cycle", note + 1, stop + 1, "none", "threads keep opening each other"),
    }
    return {kind: Horizon(*row) for kind, row in rows.items()}
