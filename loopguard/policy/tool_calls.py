"""Whether a reply's tool calls pass, are denied, or need a person."""

import functools
from typing import Literal, NamedTuple

from loopguard.config.settings import ApprovalRule
from loopguard.policy import rule_patterns
from loopguard.policy.call_display import JsonObject, parse_arguments
from loopguard.store.records import Session
from loopguard.text import clean
from loopguard.wire.response import ToolCall

SEARCH_SECONDS = 0.5  # for one rule and one call


class Match(NamedTuple):
    rule: ApprovalRule
    calls: list[ToolCall]
    timed_out: bool = False  # so it may or may not match, and a person is asked

    @property
    def label(self) -> str:
        return clean(self.rule.label, 1_000) + (" (ran out of time)" if self.timed_out else "")

    @property
    def denies(self) -> bool:
        return self.rule.action == "deny" and not self.timed_out


def matches(
    rules: tuple[ApprovalRule, ...], calls: list[ToolCall], seconds: float = SEARCH_SECONDS
) -> list[Match]:
    """The rules that match any of the calls, those that deny first."""
    found: list[Match] = []
    searchable = functools.cache(_searchable_texts)
    for rule in rules:
        named = [call for call in calls if rule.names(call.name)]
        results = [
            rule.match is None
            or rule_patterns.search(rule.match, searchable(call.arguments), seconds)
            for call in named
        ]
        for wanted in (True, None):
            if these := [c for c, result in zip(named, results, strict=True) if result is wanted]:
                found.append(Match(rule, these, timed_out=wanted is None))
    return sorted(found, key=lambda match: not match.denies)


def _searchable_texts(arguments: str) -> list[str]:
    """Arguments as the tool will read them and as sent, so that escapes hide nothing."""
    texts, values = [arguments], [parse_arguments(arguments)]
    while values:
        value = values.pop()
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, JsonObject):
            values += (inner for _, inner in value.pairs)
        elif isinstance(value, list):
            values += value
            texts.append(" ".join(word for word in value if isinstance(word, str)))  # an argv
    return sorted(texts, key=len)  # a short one may match before a long one uses up the time


def check(
    session: Session, matched: list[Match]
) -> tuple[Literal["pass", "deny", "stopped", "ask"], list[Match]]:
    """Return the verdict on a reply's tool calls, and the matches that it rests on."""
    due = [match for match in matched if _is_due(match, session)]
    if due and due[0].denies:
        return "deny", due
    if session.ordered == "stopped":  # while this reply was on its way
        return "stopped", due
    passes = session.passes if session.state == "active" else {}
    asking = [match for match in due if passes.get(match.label, 0) < len(match.calls)]
    return ("ask", asking) if asking else ("pass", due)


def _is_due(match: Match, session: Session) -> bool:
    since = session.account.turns - session.asked_at_turn.get(match.label, 0)
    return match.rule.every_turns is None or since >= match.rule.every_turns
