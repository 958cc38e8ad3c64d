"""What the model is told."""

from loopguard.loops.finding import Finding
from loopguard.loops.rules import LoopRules


def note_text(finding: Finding, rules: LoopRules) -> str:
    return f"[LoopGuard] {finding.summary}. Work out why, then try another approach."


def final_answer_text(finding: Finding, rules: LoopRules) -> str:
    return f"[LoopGuard] {finding.summary}. Tools are off: say what was done and what blocks you."
