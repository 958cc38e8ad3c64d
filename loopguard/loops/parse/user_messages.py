"""Tell who is behind text in the user's role: a person, a script, or the client itself.

Text that we do not recognise counts as a person's, which errs toward leaving the agent alone. A
script mostly shows itself only by sending its message again, and the tracker sees that.
"""

import re

from loopguard.loops.classify.noise import without_client_blocks
from loopguard.loops.fingerprints import Fingerprint, Flag, Kind, digest, encode
from loopguard.loops.hints import CLIENT, COUNTERS, TALK, words
from loopguard.steps import UserMessage

_CLIENT_TAG = re.compile(
    r"<((?:system|environment|session|ide|local-command|editor|hook|turn|subagent|task)[-_][\w-]{1,40}"
    r"|[\w-]{0,40}(?:reminder|notification|[-_]instructions))(?: [^<>]{0,200})?>"
)
_LOOP_WARNING = re.compile(
    r"\[?(?:system|warning|loop detect)[^\n]{0,40}?(?:loop detected|repeating|repetitive)"
    r"|\[loop detected\]",
    re.IGNORECASE,
)
_CLAUSE = re.compile(r"(?:[^.!?;,:\n()\[\]|]|(?<=\d)[.,:](?=\d)|:(?= ?[$\d]))++")
_NUMBER = re.compile(r"\d[\d.,]*+")
_CLOCK = re.compile(r"(?<![\d:])([012]?\d):([0-5]\d)")
_COUNTING = COUNTERS["counted"] | COUNTERS["counting"]
_PROMPTING = _COUNTING | COUNTERS["go_on"]
_LONG = 200  # characters
_SHORT_REQUEST = 400  # in a longer task, "wait" is more likely about the code
_MAX_TAGS = 32
_MAX_COUNTERS = 8
_MAX_TEMPLATE = 16_384


def message_fingerprint(message: UserMessage) -> Fingerprint:
    text = without_client_blocks(message.text).strip()
    if _LOOP_WARNING.match(text):
        return Fingerprint(Kind.CLIENT_WARNING)
    text = _without_opening_tags(text)
    if text.startswith(CLIENT["summaries"]):
        return Fingerprint(Kind.COMPACTED)
    if not text or text.startswith(CLIENT["asides"]):
        return Fingerprint(Kind.ASIDE)

    flags = Flag.SCRIPTED if is_format_error(text) else 0
    if len(text) <= _SHORT_REQUEST and "waiting" in TALK.find(words(encode(text))):
        flags |= Flag.ASKS_TO_WAIT
    if len(text) > _LONG:
        flags |= Flag.LONG
        # In a long template, a few numbers are counters. Many are data.
        steady, numbers = _NUMBER.subn("#", text)
        if numbers > _MAX_COUNTERS:
            steady = _CLAUSE.sub(_without_counter, text) if len(text) <= _MAX_TEMPLATE else text
    else:
        steady = _CLAUSE.sub(_without_counter, text)
        # A bare "step 7" may be a person's choice.
        if steady != text and len(rest := _words(text)) > 1 and _PROMPTING.issuperset(rest):
            flags |= Flag.SCRIPTED
    clock = _CLOCK.search(text, 0, 4096)
    return Fingerprint(
        Kind.MESSAGE,
        digest=digest(steady),
        flags=flags,
        seconds=message.seconds,
        clock=60 * int(clock[1]) + int(clock[2]) if clock else None,
    )


def is_format_error(text: str) -> bool:
    """Whether this is an agent's complaint about a reply that held no action."""
    return any(map(text[:_LONG].__contains__, CLIENT["format_errors"]))


def _without_counter(match: re.Match[str]) -> str:
    """Mask "Step 7 of 200" or "9 turns left". "Now do step 7" has a verb, so it is an order."""
    clause = match[0]
    if not _NUMBER.search(clause):
        return clause
    found = _words(clause)
    counts = _COUNTING.issuperset(found) and not COUNTERS["counted"].isdisjoint(found)
    return _NUMBER.sub("#", clause) if counts else clause


def _words(text: str) -> list[bytes]:
    return words(encode(_NUMBER.sub(" ", text)))


def _without_opening_tags(text: str) -> str:
    for _ in range(_MAX_TAGS):
        tag = _CLIENT_TAG.match(text)
        if not tag:
            break
        _, closed, rest = text.partition(f"</{tag[1]}>")
        if not closed:
            break
        text = rest.lstrip()
    return text
