"""What the model is told.

A note stays in the history for good, so it speaks of its own moment. It never quotes a result,
which would lend a web page the user's voice.
"""

import json
from itertools import groupby
from string import Template

from loopguard.loops.finding import Finding
from loopguard.loops.settings import LoopRules

PREFIX = "[LoopGuard]"

_NOTE = (
    "At this point, $summary.\n$actions\n$advice "
    "Carry on with the task, using your tools as needed. If nothing else can work, say what "
    "blocks you."
)
_FINAL_ANSWER = (
    "This run is being stopped because $summary. Tools are disabled for this reply. Give your "
    "final answer now: what was done, what was not, what blocks you, and what a person could try "
    "next. Do not claim that unfinished work is complete."
)
_ADVICE = {
    "repeat": "Use the result that you have, or work out why it is not what you expected and try "
    "a different approach. Call it again only if you are waiting for work that is still going on: "
    "then say in one line that you are waiting, and pause between checks.",
    "cycle": "These calls lead back to each other. Work out what you have learned from them, "
    "then try a different approach from outside this round.",
    "failure": "Variations are not helping, so the cause probably lies in something they share. "
    "Read the error, check the assumption behind it, and then try a different approach.",
    "undo": "Neither version works. Work out why each one fails, then try a different approach "
    "that deals with both causes.",
    "similar": "Rewording the call is not changing the answer. Use the answer that you have, or "
    "work out what is missing from it and try a different approach.",
    "reread": "You have already seen all of this. Act on what you know, or work out what is "
    "missing and try a different approach to get it.",
    "search": "What you are looking for may not exist, or may be somewhere else. List what is "
    "there in place of guessing, try a different source, or go on without it.",
    "text": "Restating it does not advance the work. Carry out the first open step now, or work "
    "out why you cannot and try a different approach.",
    "wait": "Check whether the work is still going on or has already ended. If it is, wait "
    "longer between checks; if not, work out why and try a different approach.",
    "runaway": "Say it once, then take the next step or try a different approach.",
}
# Added only for the kind of stall where saying so puts off the stop.
_IF_TESTING = (
    " Only if you are testing that these calls fail, say in one line that the failures are "
    "expected."
)


def note_text(finding: Finding, rules: LoopRules) -> str:
    return _fill(rules.note or _NOTE, finding, rules)


def final_answer_text(finding: Finding, rules: LoopRules) -> str:
    return _fill(rules.final_answer or _FINAL_ANSWER, finding, rules)


def exempting_setting(detector: str, preview: str = "") -> str:
    """The line for `[loops]` that would have left a finding alone, as narrowly as is possible.

    `preview` is the last of the finding's evidence, if that is known.
    """
    tool, is_call, _ = preview.partition("(")
    if is_call and detector not in ("text", "runaway"):
        return f"exempt_tools = [{json.dumps(tool, ensure_ascii=False)}]"
    return f'disable = ["{detector}"]'


def _fill(wording: str, finding: Finding, rules: LoopRules) -> str:
    usual = _ADVICE[finding.detector] + (_IF_TESTING if finding.kind == "failure" else "")
    own = {str(detector): text for detector, text in rules.advice.items()}
    text = Template(wording).safe_substitute(
        summary=finding.summary,
        count=finding.count,
        actions=_actions(finding),
        advice=f"{own.get(finding.detector, usual)} {finding.remark}".strip(),
    )
    lines = [line for line in text.removeprefix(PREFIX).strip().split("\n") if line]
    return f"{PREFIX} " + "\n".join(lines)


def _actions(finding: Finding) -> str:
    if finding.detector == "text" or not finding.evidence:
        return ""
    lines = ["Your last actions, oldest first:"]
    for preview, run in groupby(finding.evidence):
        times = len(list(run))
        lines.append(f"- {preview}" + (f", {times} times" if times > 1 else ""))
    return "\n".join(lines)
