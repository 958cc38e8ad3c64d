"""Who is behind text in the user's role?

Text that we do not recognise counts as a person's: that errs toward leaving the agent alone.
Whether it is a script's nudge mostly shows only when it comes again, which the watch sees.
"""

import re

from loopguard.loops import counters, exchanges
from loopguard.loops import vocabulary as known
from loopguard.loops.noise import without_reminders
from loopguard.loops.prints import Fingerprint, Is, Kind, digest, encode

_CLIENT_TAG = re.compile(
    r"<((?:system|environment|session|ide|local-command|editor|hook|turn|subagent|task)[-_][\w-]{1,40}"
    r"|[\w-]{0,40}(?:reminder|notification|[-_]instructions))(?: [^<>]{0,200})?>"
)
_CLIENT_OPENINGS = (
    "[LoopGuard]",
    "System: ",
    "[System: ",
    "# AGENTS.md instructions",
    "Continue if you have next steps",  # OpenCode, after a compaction
)
_LOOP_WARNING = re.compile(
    r"\[?(?:system|warning|loop detect)[^\n]{0,40}?(?:loop detected|repeating|repetitive)"
    r"|\[loop detected\]",
    re.IGNORECASE,
)
_SUMMARY_OPENINGS = (
    "This session is being continued from a previous conversation",  # Claude Code
    "Another language model started to solve this problem",  # Codex
    "<state_snapshot>",  # Gemini CLI
    "What did we do so far?",  # OpenCode
    "The conversation history before this point was compacted",  # pi
)
# A script's nudge may open with its own counter.
_ROUND = re.compile(
    r"\A\W{0,4}(?:\w{1,20} )?(?:round|iteration|turn|cycle|loop|tick|heartbeat) [#\d]{1,7}",
    re.IGNORECASE,
)
# In a long task, "wait" is more likely about the code than about the agent.
_SHORT_REQUEST = 400
_MOST_BLOCKS = 32


def message_print(text: str) -> Fingerprint:
    text = without_reminders(text).strip()
    if _LOOP_WARNING.match(text):
        return Fingerprint(Kind.CLIENT_WARNING)
    text = _without_client_blocks(text)
    if text.startswith(_SUMMARY_OPENINGS):
        return Fingerprint(Kind.COMPACTED)
    if not text or text.startswith(_CLIENT_OPENINGS):
        return Fingerprint(Kind.ASIDE)
    found = known.words(encode(text)) if len(text) <= _SHORT_REQUEST else []
    flags = Is.ASKS_TO_WAIT if known.WAITING_TALK.within(found, known.as_line(found)) else 0
    steady = counters.without_counters(text)
    if "#" in steady and counters.only_counts(text):
        flags |= Is.SCRIPTED
    # As a result it keeps its counters, which may be the progress of a job.
    marks = (exchanges.observation(text),)
    return Fingerprint(Kind.MESSAGE, "", marks, digest(_ROUND.sub("", steady, 1)), flags)


def _without_client_blocks(text: str) -> str:
    for _ in range(_MOST_BLOCKS):
        tag = _CLIENT_TAG.match(text)
        if not tag:
            break
        _, closed, rest = text.partition(f"</{tag[1]}>")
        if not closed:
            break
        text = rest.lstrip()
    return text
