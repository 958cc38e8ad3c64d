"""Reads a judge's answer. Any ordinary form will do, but only a clear yes is a yes."""

import json
import re
from typing import Any, NamedTuple

_YES = r"yes|true|pass(?:ed)?|met|satisfied"
_NO = r"no|false|fail(?:ed)?|not met|unmet|not satisfied"
_LABEL = r"(?:final |the |my )?(?:verdict|answer|result|decision|judge?ment)(?: is)?\s*[:=-]?\s*"
# The word must stand apart: "No tests fail" and "Yes/no" are not verdicts.
_STATED = re.compile(
    rf"(?P<label>{_LABEL})?(?:(?P<yes>{_YES})|{_NO})"
    r"(?:\s*$|\s*[.!:;,(\u2013\u2014-]+\s*|\s+(?=because\b|reason\b)|(?P<space>\s+))(?P<rest>.*)",
    re.IGNORECASE,
)
_HEDGE = re.compile(
    r"(?:but|however|although|though|if|unless|assuming|provided|except|maybe|perhaps|probably"
    r"|possibly|partly|partially|mostly|(?:and |or )?no\W*$|and no|or no|or not"
    r"|is|was|would|false|(?:(?:actually|wait|sorry)\W+)+no)\b",
    re.IGNORECASE,
)
# After a bare "yes", these begin its reason.
_SUBJECT = re.compile(r"(?:the|it|this|they|all|both|every(?:thing)?)\b", re.IGNORECASE)
# "Passed: 0 of 5" is a count. A word other than "yes" is a verdict only before one of these.
_AFFIRMED = re.compile(rf"$|{_SUBJECT.pattern}|(?:{_YES}|because|reason)\b", re.IGNORECASE)
# These undo a yes, even in the reason of a JSON verdict.
_DENIAL = re.compile(
    r"\b(?:goal|condition)(?: \w+){0,2}?(?:n['\u2019]t| not| never| cannot)(?: \w+){0,2}? "
    r"(?:met|hold|satisfied|achieved|fulfilled|confirmed)\b"
    r"|\b(?:goal|condition) (?:is |remains )?(?:unmet|unsatisfied|false|fails)\b"
    r"|\b(?:so|therefore|thus|hence|(?:answer|verdict) (?:is|must be)),? no\s*(?:[.!]|$)",
    re.IGNORECASE,
)
# These undo it in prose. "It failed, but now passes" is no reservation.
_RESERVATION = re.compile(
    r"\b(?:but(?! also)|however|although|though|except|unless|nevertheless)\b"
    r"(?![^.]*\b(?:now pass(?:es)?|pass(?:es)? now)\W*$)"
    r"|\b(?:not (?:met|satisfied|achieved)|(?:does not|doesn't) hold|still (?:fail|broken)\w*"
    r"|I (?:ignore|disregard|disagree))\b",
    re.IGNORECASE,
)
# The ends of a line that introduces the judge's own words, and of one that introduces a quotation.
_OWN_LEAD_IN = re.compile(
    r"(?:^\W*|\b(?:my|here(?:'s| is)(?: the)?) )(?:final )?(?:verdict|answer|result|decision"
    r"|judge?ment|assessment|evaluation|conclusion|response|json)(?: \w+){0,3}\W*$",
    re.IGNORECASE,
)
_QUOTING = re.compile(
    r"(?::|\b(?:says?|said|prints?|printed|wrote|writes|reads|contains?|claims?|claimed|outputs?"
    r"|reports?|reported|answered|replied|returned|with)(?: only| just| this)?)$",
    re.IGNORECASE,
)
_SENTENCE = re.compile(
    r"^(?:the )?(?:goal|condition) (?:(?:is|was|has been) (?:met|satisfied|achieved)|holds)"
    r"(?=\s*(?:[.!]|$))",
    re.IGNORECASE,
)
_KEYS = re.compile(
    r"(?:is|goal|condition|final)?(?:verdict|answer|result|decision|judge?ment|ok|yes|met|pass"
    r"|passed|done|satisfied|achieved|success|complete|completed|holds)"
)
_REASONS = ("reason", "reasoning", "explanation", "why", "rationale", "feedback")
_THINKING = re.compile(r"(?s)<think(?:ing)?>.*?(?:</think(?:ing)?>|$)")
_MAX_REASON = 1_500


class Verdict(NamedTuple):
    met: bool | None  # None: unclear
    reason: str


def read_verdict(answer: str) -> Verdict:
    text = _THINKING.sub("", answer).lstrip("\ufeff")
    text = re.sub(r"(?m)^\s*```\w*|```\s*$", "", text).strip()
    votes, prose = _objects(text)
    lines = [line for line in map(_bare, prose.splitlines()) if line]
    for index, line in enumerate(lines):
        # Further down, a line counts only if it says that it is the verdict, or is the last word.
        stated = _STATED.fullmatch(_SENTENCE.sub("yes", line) if index == 0 else line)
        if stated and (
            index == 0 or stated["label"] or (index == len(lines) - 1 and not stated["rest"])
        ):
            reason = " ".join([*lines[:index], stated["rest"], *lines[index + 1 :]])
            met = _meaning(stated)
            if met and index and _introduces_quotation(lines[index - 1]):
                met = None
            votes.append(Verdict(met, re.sub(r"(?i)^\s*reason:", "", reason).strip()))
    meanings = {vote.met for vote in votes}
    if meanings == {True} and _taken_back(votes, lines):
        meanings = {None}
    if meanings not in ({True}, {False}):
        return Verdict(None, " ".join(text.split())[:_MAX_REASON])
    met = votes[0].met
    reason = next((vote.reason for vote in votes if vote.reason), "" if met else " ".join(lines))
    return Verdict(met, reason[:_MAX_REASON])


def _taken_back(votes: list[Verdict], prose: list[str]) -> bool:
    texts = (*prose, *(vote.reason for vote in votes))
    return any(map(_DENIAL.search, texts)) or any(map(_RESERVATION.search, prose))


def _introduces_quotation(line: str) -> bool:
    return bool(_QUOTING.search(line)) and not _OWN_LEAD_IN.search(line)


def _bare(line: str) -> str:
    line = re.sub(r"\*+|__|</?(?:verdict|answer|reason)>", "", line)
    return line.strip().lstrip("#\u2705\u274c ").strip("`'\"")


def _meaning(stated: re.Match[str]) -> bool | None:
    word = stated.string[len(stated["label"] or "") :].split()[0]
    spoken = word.lower() == "yes" and _SUBJECT.match(stated["rest"])
    # With only a space after it, "No" may begin a sentence, unless it is in capitals.
    if stated["space"] and not (word.isupper() or spoken):
        return None
    if not stated["yes"]:
        return False
    may_be_a_label = stated["yes"].lower() != "yes" and not stated["label"]
    if may_be_a_label and (stated.string.endswith(":") or not _AFFIRMED.match(stated["rest"])):
        return None
    return None if _HEDGE.match(stated["rest"]) else True


def _objects(text: str) -> tuple[list[Verdict], str]:
    """The verdicts of JSON objects that stand on lines of their own, and the text around them."""
    votes, prose, at = [], "", 0
    # As pairs, since a key that is given twice is two votes.
    decoder = json.JSONDecoder(object_pairs_hook=list, strict=False)
    for opening in re.finditer(r"(?mi)^[ \t]*(?:" + _LABEL + r")?(?=\{)", text):
        try:
            pairs, end = decoder.raw_decode(text, opening.end())
        except (ValueError, RecursionError):
            continue
        if opening.start() >= at and not text[end:].partition("\n")[0].strip(" .\r"):
            prose, at = prose + text[at : opening.start()], end
            found = _votes([(re.sub(r"[\W_]", "", key).lower(), value) for key, value in pairs])
            lead_in = _bare(prose.rstrip().rpartition("\n")[2])
            # Prose on both sides makes it a quotation too, unless it is announced as the verdict.
            within = lead_in and text[end:].strip(" .\r\n") and not _OWN_LEAD_IN.search(lead_in)
            quoted = within or _introduces_quotation(lead_in)
            votes += [vote._replace(met=None) if quoted and vote.met else vote for vote in found]
    return votes, prose + text[at:]


def _votes(pairs: list[tuple[str, Any]]) -> list[Verdict]:
    reason = next((str(value) for key, value in pairs if key in _REASONS and value), "")
    votes = []
    for key, value in pairs:
        if _KEYS.fullmatch(key):
            stated = _STATED.fullmatch(_bare(value)) if isinstance(value, str) else None
            met = value if isinstance(value, bool) else _meaning(stated) if stated else None
            votes.append(Verdict(met, reason or (stated["rest"] if stated else "")))
    return votes
