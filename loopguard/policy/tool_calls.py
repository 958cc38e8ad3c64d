"""Whether a reply's tool calls pass, are denied, or need a person."""

import re
from typing import Literal, NamedTuple

from loopguard.config.settings import ApprovalRule
from loopguard.store.records import Session
from loopguard.text import clean
from loopguard.wire.body import loads
from loopguard.wire.response import ToolCall


class Match(NamedTuple):
    rule: ApprovalRule
    calls: list[ToolCall]

    @property
    def label(self) -> str:
        return clean(self.rule.label, 1_000)


def matches(rules: tuple[ApprovalRule, ...], calls: list[ToolCall]) -> list[Match]:
    """The rules that match any of the calls, those that deny first."""
    found = (Match(rule, [call for call in calls if _matches(rule, call)]) for rule in rules)
    return sorted((m for m in found if m.calls), key=lambda m: m.rule.action != "deny")


def _matches(rule: ApprovalRule, call: ToolCall) -> bool:
    return rule.names(call.name) and (
        rule.match is None or any(re.search(rule.match, text) for text in _readings(call.arguments))
    )


def _readings(arguments: str) -> list[str]:
    """Arguments as sent and as the tool will read them, so that escapes hide nothing."""
    texts, values = [arguments], [loads(arguments.encode(errors="replace"))]
    while values:
        value = values.pop()
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, dict):
            values += value.values()
        elif isinstance(value, list):
            values += value
            texts.append(" ".join(word for word in value if isinstance(word, str)))  # an argv
    return texts


def check(
    session: Session, matched: list[Match]
) -> tuple[Literal["pass", "deny", "stopped", "ask"], list[Match]]:
    """Return the verdict on a reply's tool calls, and the matches that it rests on."""
    due = [match for match in matched if _is_due(match, session)]
    if due and due[0].rule.action == "deny":
        return "deny", due
    if session.ordered == "stopped":  # while this reply was on its way
        return "stopped", due
    asking = [match for match in due if session.passes.get(match.label, 0) < len(match.calls)]
    return ("ask", asking) if asking else ("pass", due)


def _is_due(match: Match, session: Session) -> bool:
    since = session.account.turns - session.asked_at_turn.get(match.label, 0)
    return match.rule.every_turns is None or since >= match.rule.every_turns
