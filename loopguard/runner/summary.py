"""How a run ended, as text, as JSON and for the `--notify` command."""

import json
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

import msgspec

from loopguard.runner.failures import AttemptFailed, Exit
from loopguard.runner.folder import PhaseProgress, RunFolder, SavedRun
from loopguard.runner.outcome import NO_CALLS
from loopguard.runner.output import listed, warn, without_secrets
from loopguard.runner.score import format_score
from loopguard.runner.session import AccountStatus, SessionStatus
from loopguard.runner.workflow import JUDGE_PHASE, Phase
from loopguard.units import format_dollars, format_duration

Summary = dict[str, Any]

_HEADLINES = {
    Exit.DONE: "Done",
    Exit.AGENT: "The agent failed",
    Exit.USAGE: "The agent could not be started",
    Exit.CAP: "Stopped by a cap",
    Exit.LOOP: "Stopped by a loop",
    Exit.GATE: "Stopped by a gate",
    Exit.PERSON: "Stopped for a person",
}
_NOTIFY_SECONDS = 60
_STDERR = 2
_FIGURES = ("attempts", "turns", "tokens", "dollars")
_AGAIN = "run the same command again with --resume"
_NEXT = {
    "checkpoint": f"To approve it and go on, {_AGAIN}.",
    "operator": f"Then {_AGAIN}.",
    "budget": f"Then {_AGAIN}.",
    "unpriced": f"Then {_AGAIN}.",
    "idle": f"Read the journal, add what the agent should know to it, and {_AGAIN}.",
}


def _spend(account: AccountStatus) -> Summary:
    return {"turns": account.turns, "tokens": account.tokens, "usd": account.usd}


def _phase_state(progress: PhaseProgress) -> str:
    if not progress.finished:
        return "unfinished" if progress.attempts else "not started"
    return "done" if progress.stage == "done" else "awaiting approval"


def _why_done(phases: Sequence[Phase], had_finished: bool) -> str:
    if not had_finished:
        if any(phase.gated for phase in phases):
            return "Every gate passed."
        return "" if phases[-1].only_improves else "The agent exited 0. There was no gate to pass."
    last, parts = phases[-1], ["It had already finished, so the agent was not started."]
    parts += [f"{last.artifact} is still there."] if last.artifact else []
    parts += ["The checks passed again."] if last.check else []
    parts += ["The goal was not judged again."] if last.goal else []
    return " ".join(parts)


def _message(
    state: SavedRun, phases: Sequence[Phase], end: AttemptFailed | None, had_finished: bool
) -> str:
    """Return why the run ended, with all that must be seen wherever its outcome is shown."""
    parts = [end.message if end else _why_done(phases, had_finished)]
    if state.changed_gate_files:
        files = listed(state.changed_gate_files)
        parts.append(f"WARNING: files that decide the gates were changed or deleted: {files}.")
    if (progress := state.last_scored) is not None and progress.best_score is not None:
        score = f"The best score is {format_score(progress.best_score)}"
        if progress.first_score is not None and progress.improved:
            score += f", up from {format_score(progress.first_score)}"
        parts.append(score + ("." if progress.improved else ", which is no improvement."))
    return without_secrets(" ".join(filter(None, parts)))


def summarise(
    folder: RunFolder,
    phases: Sequence[Phase],
    status: SessionStatus,
    end: AttemptFailed | None,
    *,
    unguarded: bool,
    had_finished: bool,
    spend_is_current: bool,
) -> Summary:
    state, code = folder.state, end.code if end else Exit.DONE
    rows = []
    for phase in phases:
        progress = state.phases.get(phase.account, PhaseProgress())
        row = {"name": phase.name, "state": _phase_state(progress), "attempts": progress.attempts}
        rows.append(row | _spend(status.phase(phase.account)))
    # Those that the agent named itself, with the header.
    others = (p for p in status.phases if p.name not in (JUDGE_PHASE, *state.phases))
    own = [{"name": p.name, "state": None, "attempts": None} | _spend(p) for p in others]
    return {
        "id": status.id,
        "exit_code": int(code),
        "outcome": code.name.lower(),
        "reason": end.reason if end else "done",
        "message": _message(state, phases, end, had_finished),
        "detail": without_secrets(end.detail) if end else "",
        "attempts": state.attempts,
        "gates": msgspec.to_builtins(state.gates),
        "changed_gate_files": state.changed_gate_files,
        "undone_files": sorted({path for record in state.history for path in record.undone}),
        "score": state.best_score,
        **_spend(status),
        "estimated": status.estimated,
        "unpriced": status.unpriced,
        "spend_is_current": spend_is_current,
        "unguarded": unguarded,
        "seconds": round(state.seconds, 1),
        "phases": [row for row in (*rows, *own) if row["name"]],
        "judge": _spend(status.phase(JUDGE_PHASE)),
        "journal": str(folder.journal_path),
    }


def _table(summary: Summary) -> list[str]:
    judge = [{"name": "(judge)", **summary["judge"]}] if summary["judge"]["turns"] else []
    rows: list[Summary] = [*summary["phases"], *judge, summary | {"name": "total"}]
    table = [["phase" if summary["phases"] else "", "state", *_FIGURES]]
    for row in rows:
        attempts = "" if row.get("attempts") is None else str(row["attempts"])
        spend = [f"{row['turns']:,}", f"{row['tokens']:,}", format_dollars(row["usd"])]
        table.append([row["name"], row.get("state") or "", attempts, *spend])
    if not summary["phases"]:
        table = [[name, *figures] for name, _state, *figures in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    sides = "<" * (len(widths) - len(_FIGURES)) + ">" * len(_FIGURES)
    layout = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
    return ["  " + "  ".join(map(format, cells, layout)) for cells in table]


def _headline(code: Exit) -> str:
    return f"{_HEADLINES[code]} (exit {code:d})."


def as_text(summary: Summary) -> str:
    code = Exit(summary["exit_code"])
    lines = [f"{_headline(code)} {summary['message']}"]
    lines += [f"    {line}" for line in summary["detail"].splitlines()]
    lines += ["", *_table(summary)]
    caveat = ", and some calls had no price" if summary["unpriced"] else ""
    caveat += ", and some are estimates" if summary["estimated"] else ""
    lines += [
        "",
        f"It took {format_duration(summary['seconds'])}. Dollars are at list prices{caveat}.",
    ]
    if summary["undone_files"]:
        lines.append(f"Changes to protected files were undone: {listed(summary['undone_files'])}.")
    lines.append(f"The journal: {summary['journal']}")
    lines.append(f"Each attempt and its changes: loopguard runs {summary['id']}")
    if not summary["spend_is_current"]:
        lines.append("WARNING: the ledger could not be read at the end, so more may be spent.")
    if summary["unguarded"]:
        lines.append(f"WARNING: in at least one attempt, {NO_CALLS}")
    if code:
        raise_it = "raise the cap and " if code is Exit.CAP else ""
        lines.append(_NEXT.get(summary["reason"], f"To go on, {raise_it}{_AGAIN}."))
    return "\n".join(lines)


def notify(command: str, summary: Summary) -> None:
    """Run the user's command with the summary as JSON on its input. A failure is only warned of."""
    line = f"{_headline(Exit(summary['exit_code']))} {summary['message']}"
    env = {"LOOPGUARD_SUMMARY": line[:2_000], "LOOPGUARD_EXIT_CODE": str(summary["exit_code"])}
    problem = ""
    try:
        with subprocess.Popen(
            ["/bin/sh", "-c", command],
            stdin=subprocess.PIPE,
            stdout=_STDERR,
            env={**os.environ, **env},
            start_new_session=True,
        ) as process:
            try:
                process.communicate(json.dumps(summary).encode() + b"\n", _NOTIFY_SECONDS)
                problem = f"exited {process.returncode}" if process.returncode else ""
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                problem = f"was ended after {_NOTIFY_SECONDS} s"
    except (OSError, ValueError) as error:
        problem = f"could not be started: {error}"
    if problem:
        warn(without_secrets(f"the --notify command {problem}."))
