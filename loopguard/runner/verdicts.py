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
    r"|is|was|would|(?:(?:actually|wait|sorry)\W+)+no)\b",
    re.IGNORECASE,
)
# After a bare "yes", these begin its reason.
_SUBJECT = re.compile(r"(?:the|it|this|they|all|both|every(?:thing)?)\b", re.IGNORECASE)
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
_MOST_REASON = 1_500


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
            votes.append(Verdict(_meaning(stated), re.sub(r"(?i)^\s*reason:", "", reason).strip()))
    if len({vote.met for vote in votes}) != 1 or votes[0].met is None:
        return Verdict(None, " ".join(text.split())[:_MOST_REASON])
    met = votes[0].met
    reason = next((vote.reason for vote in votes if vote.reason), "" if met else " ".join(lines))
    return Verdict(met, reason[:_MOST_REASON])


def _bare(line: str) -> str:
    line = re.sub(r"\*+|__|</?(?:verdict|answer|reason)>", "", line)
    return line.strip().lstrip("#\u2705\u274c ").strip("`'\"")


def _meaning(stated: re.Match[str]) -> bool | None:
    word = stated.string[len(stated["label"] or "") :].split()[0]
    spoken = word.lower() == "yes" and _SUBJECT.match(stated["rest"])
    # With only a space after it, "No" may begin a sentence, unless it is in capitals.
    if stated["space"] and not (word.isupper() or spoken):
        return None
    if stated["yes"]:
        return None if _HEDGE.match(stated["rest"]) else True
    return False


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
            votes += _votes([(re.sub(r"[\W_]", "", key).lower(), value) for key, value in pairs])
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
