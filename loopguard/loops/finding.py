"""What a tracker reports."""

import msgspec

MAX_EVIDENCE = 8
# By kind of stall, or else by detector.
_SUMMARIES = {
    "repeat": "{call} gave the same result {count} times",
    "cycle": "a round of calls that ends in {call} gave the same results {count} times",
    "failure": "{count} attempts, most recently {call}, met the same failure",
    "undo": "an edit was applied or undone {count} times, most recently by {call}",
    "similar": "{count} similar calls, most recently {call}, gave the same result",
    "reread": "{count} steps in a row, most recently {call}, showed nothing new",
    "search": "{count} searches in a row, most recently {call}, found nothing",
    "text": "the same reply or plan was given {count} times",
    "wait": "{call} was polled {count} times with no change",
    "mixed": "{count} recent steps, most recently {call}, brought nothing new",
    "rerun": "{count} checks, most recently {call}, showed no improvement",
    "stale": "{count} steps in a row, most recently {call}, got only answers seen before",
    "same action": "one action was chosen {count} times with nothing new to see",
    "empty reply": "the same request was paid for {count} times and got an empty reply",
    "handed back": "this work was handed back from another thread {count} times, with nothing new",
    **dict.fromkeys(
        ("counter", "drift", "jitter", "count"),
        "{call} gave the same result {count} times, numbers aside",
    ),
    **dict.fromkeys(
        ("fed back", "asked again", "asked later"),
        "the same message came {count} times, and nothing new came of it",
    ),
}


class Finding(msgspec.Struct, frozen=True, gc=False):
    """The loop that a thread is in."""

    detector: str
    stop: bool
    count: int
    summary: str  # one clause for people, with the call and the count
    evidence: tuple[str, ...]  # previews of the steps behind it, oldest first
    kind: str = ""  # of the latest stall: a row of the table in `escalation`
    in_doubt: bool = False  # healthy work can look like this, and no second opinion has come yet
    remark: str = ""  # what a second opinion said
    of_session: bool = False  # it was found across requests, and is no part of the thread's state


def summary(kind: str, detector: str, count: int, preview: str) -> str:
    return (_SUMMARIES.get(kind) or _SUMMARIES[detector]).format(call=preview, count=count)
