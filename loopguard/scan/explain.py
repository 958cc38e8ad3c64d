"""Describe how the detectors classified each step, for `scan --explain`."""

from loopguard.loops import LoopRules, mask_secrets
from loopguard.scan.transcript import Transcript
from loopguard.scan.verdict import replay
from loopguard.steps import Step

_PREVIEW_LENGTH = 60


def explain_steps(transcript: Transcript, inherited: set[int], rules: LoopRules) -> list[str]:
    """Return a line for each step: what the model did, its classification and the tally."""
    steps = [item for item in transcript.items if isinstance(item, Step)]
    lines = []
    for step, is_step, tracker in replay(transcript, rules):
        if is_step:
            judged = transcript.replies[step].can_be_judged
            outcome = tracker.explain() if judged else "not judged: its result is not logged"
            copied = " (copied from another log)" if step in inherited else ""
            lines.append(f"{_preview(steps[step]):{_PREVIEW_LENGTH}}  {outcome}{copied}")
    return lines


def _preview(step: Step) -> str:
    calls = ", ".join(f"{action.tool} {action.arguments}" for action in step.actions)
    text = " ".join(mask_secrets((calls or step.text)[:4096]).split())
    return text if len(text) <= _PREVIEW_LENGTH else text[: _PREVIEW_LENGTH - 1] + "…"
