"""Format a scan's outcome as text or JSON."""

import json
from dataclasses import dataclass, field

from loopguard.scan.transcript import Transcript
from loopguard.scan.verdict import Loop, Saving, Verdict
from loopguard.units import NANO, counted, format_usd


def escaped(text: str) -> str:
    """Escape control characters, so that text from a file cannot control the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def as_json(
    transcript: Transcript, source: str, verdict: Verdict, explanation: list[str] | None
) -> str:
    return json.dumps(
        {
            "id": transcript.id,
            "warn": verdict.notes,
            "stop": verdict.stops,
            "source": source,
            "steps": verdict.steps,
            "format": transcript.format,
            "inherited_steps": verdict.inherited,
            "unjudged_steps": verdict.unjudged,
            "loops": [_loop_json(loop) for loop in verdict.loops],
        }
        | ({} if explanation is None else {"explain": explanation})
    )


def _loop_json(loop: Loop) -> dict[str, object]:
    saved = loop.saved
    return {
        "detector": loop.finding.detector,
        "summary": loop.finding.summary,
        "evidence": loop.finding.evidence,
        "warn": loop.noted_at,
        "stop": loop.stopped_at,
        "recovered": loop.recovered_at,
        "saved_steps": saved.steps,
        "saved_tokens": saved.tokens,
        "saved_usd": None if saved.usd is None else saved.usd / NANO,
        "estimated": saved.estimated,
    }


def as_text(
    transcript: Transcript, source: str, verdict: Verdict, explanation: list[str] | None
) -> str:
    where = "" if str(transcript.id).startswith(source) else f"{source}, "
    lines = [f"{transcript.id} ({where}{counted(verdict.steps, 'step')})"]
    lines += [f"  {step:>4}  {line}" for step, line in enumerate(explanation or (), 1)]
    for loop in verdict.loops:
        lines += [f"  {loop.finding.detector}: {loop.finding.summary}", f"    {_outcome(loop)}"]
        distinct = dict.fromkeys(loop.finding.evidence)
        if len(distinct) > 1:
            lines += [f"    - {preview}" for preview in distinct]
    return "\n".join(map(escaped, lines)) + "\n"


def unjudged_warning(transcript: Transcript, source: str, verdict: Verdict) -> str:
    return escaped(
        f"{source}: could not judge {verdict.unjudged:,} of {counted(verdict.steps, 'step')}, "
        f"because this log ({transcript.format}) leaves out their tool calls or results"
    )


def _outcome(loop: Loop) -> str:
    noted = f"Note after step {loop.noted_at + 1}"
    if loop.stopped_at is None:
        return f"{noted}, and no stop."
    outcome = f"{noted}, stop after step {loop.stopped_at + 1}"
    outcome += f", saving {_saving(loop.saved)}." if loop.saved.steps else "."
    if loop.recovered_at is not None:
        outcome += f" Left alone, it made progress at step {loop.recovered_at + 1}."
    return outcome


@dataclass
class Totals:
    transcripts: int = 0
    steps: int = 0
    loops: int = 0
    stops: int = 0
    inherited: int = 0
    unjudged: int = 0
    other_files: int = 0
    saved: Saving = field(default_factory=Saving)

    def add(self, verdict: Verdict) -> None:
        self.transcripts += 1
        self.steps += verdict.steps - verdict.inherited
        self.inherited += verdict.inherited
        self.unjudged += verdict.unjudged
        self.loops += len(verdict.loops)
        self.stops += len(verdict.stops)
        for loop in verdict.loops:
            self.saved.add(loop.saved)

    def __str__(self) -> str:
        text = (
            f"Read {counted(self.transcripts, 'transcript')} with {counted(self.steps, 'step')}: "
        )
        if self.loops:
            text += f"{counted(self.loops, 'loop')}, {self.stops:,} stopped"
        elif self.unjudged * 2 > self.steps:
            text += "no loops in the few that could be judged"
        else:
            text += "no loops"
        text += f", saving {_saving(self.saved)}." if self.saved.steps else "."
        if self.inherited:
            text += f" Left out {counted(self.inherited, 'step')} copied from another log."
        if self.unjudged:
            text += f" Could not judge {counted(self.unjudged, 'step')}."
        if self.other_files:
            text += f" Skipped {counted(self.other_files, 'file')} with no transcript."
        return text


def _saving(saved: Saving) -> str:
    parts = [counted(saved.steps, "step")]
    if saved.tokens is not None:
        parts.append(counted(saved.tokens, "token"))
    if saved.usd is not None:
        parts.append(format_usd(saved.usd) + (" (estimated)" if saved.estimated else ""))
    return " and ".join([", ".join(parts[:-1]), parts[-1]]) if len(parts) > 1 else parts[0]
