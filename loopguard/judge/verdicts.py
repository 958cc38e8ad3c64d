"""Reads a judge's answer: a JSON object, or a leading yes or no. Anything else is unclear."""

import json
import re
from typing import Any, NamedTuple

_THINKING = re.compile(r"(?s)<think(?:ing)?>.*?(?:</think(?:ing)?>|$)")
_FENCED_AT_END = re.compile(r"(?s)```(?:json)?\s*(\{.*\})\s*```$")
_LEADING = re.compile(
    r"(?is)[\W_]*(?:(?:verdict|answer)\W+)?(yes|no)[*_\"']*"
    r"(?:\s*$|[ \t]*[\r\n.!:;,(\u2013\u2014-]+\s*)(?:reason:\s*)?(.*)"
)
# A yes with one of these is not a clear yes. The second counts only in prose.
_DENIAL = re.compile(r"(?i)\b(?:goal|condition) \w+ not\b")
_DOUBT = re.compile(r"(?im)\b(?:but|however|(?:al)?though|if|unless|except)\b|\bno\W*$")
_VERDICT_KEYS = {"verdict", "answer", "ok", "met", "goal_met", "passed"}
_REASON_KEYS = ("reason", "reasoning", "explanation")
_WORDS = {"yes": True, "true": True, "no": False, "false": False}
_MAX_REASON = 1_500


class JudgeVerdict(NamedTuple):
    met: bool | None  # None: unclear
    reason: str


def read_verdict(answer: str) -> JudgeVerdict:
    text = _THINKING.sub("", answer).strip()
    met, reason = _from_json(text) or _from_leading_word(text)
    if met is None or (met and _DENIAL.search(reason)):
        met, reason = None, " ".join(text.split())
    return JudgeVerdict(met, reason[:_MAX_REASON])


def _from_json(text: str) -> JudgeVerdict | None:
    """Read an object that opens the answer, or that closes it in a code block."""
    fenced = _FENCED_AT_END.search(text)
    source = fenced[1] if fenced else re.sub(r"^[^{\w]*(?:json\s*)?", "", text)
    if not source.startswith("{"):
        return None
    try:
        # As pairs, so that a key that is given twice can contradict itself.
        pairs: list[tuple[str, Any]]
        pairs, _ = json.JSONDecoder(object_pairs_hook=list, strict=False).raw_decode(source)
    except (ValueError, RecursionError):
        return JudgeVerdict(None, "")
    pairs = [(key.lower(), value) for key, value in pairs]
    votes = {
        _WORDS.get(str(value).strip(" .").lower()) for key, value in pairs if key in _VERDICT_KEYS
    }
    reason = next((str(value) for key, value in pairs if key in _REASON_KEYS and value), "")
    return JudgeVerdict(votes.pop() if len(votes) == 1 else None, reason)


def _from_leading_word(text: str) -> JudgeVerdict:
    found = _LEADING.fullmatch(text)
    if found is None:
        return JudgeVerdict(None, "")
    met, reason = found[1].lower() == "yes", found[2]
    return JudgeVerdict(None if met and _DOUBT.search(reason) else met, reason)
