"""Scan files, and print as they are read."""

import sys
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from loopguard.loops import LoopRules
from loopguard.scan import report
from loopguard.scan.files import Damage, files_in
from loopguard.scan.formats import Foreign, read_transcripts
from loopguard.scan.verdict import judge
from loopguard.spend.prices import PriceCatalog

_MAX_PROBLEMS = 20  # for one file


class Scan:
    def __init__(self, rules: LoopRules, prices: PriceCatalog, as_json: bool) -> None:
        self._rules, self._prices, self._as_json = rules, prices, as_json
        self._totals = report.Totals()
        self._problems = 0
        self._first_damage = ""

    def run(self, paths: list[Path]) -> int:
        """The exit code: 0 if all was read, 1 if some was, 2 if there was no transcript."""
        # By their real paths, so that no file counts twice.
        files: dict[Path, tuple[Path, bool]] = {}  # each as given, and whether it was named
        for path in paths:
            for file in files_in(path) if path.is_dir() else [path]:
                files.setdefault(file.resolve(), (file, file is path))
        console = Console(stderr=True, soft_wrap=True)
        progress = Progress(
            "Scanning",
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            redirect_stdout=sys.stdout.isatty(),
        )
        with progress:
            for file, named in progress.track(files.values()):
                self._scan_file(file, named)
        if not self._totals.transcripts and self._first_damage:
            print(f"No transcript could be read. Begin with {self._first_damage}", file=sys.stderr)
            return 2
        if not self._totals.transcripts:
            print(
                "No transcript found. `loopguard scan` reads Claude Code and Codex session logs, "
                'request bodies, and JSON Lines of {"id", "messages"}.',
                file=sys.stderr,
            )
            return 2
        if not self._as_json:
            print(self._totals)
        return 1 if self._problems else 0

    def _scan_file(self, file: Path, named: bool) -> None:
        before, problems = self._totals.transcripts, []
        for found in read_transcripts(file):
            if isinstance(found, Damage):
                problems.append(found)
                continue
            verdict = judge(found, self._rules, self._prices)
            self._totals.add(verdict)
            source = _place(file, found.line)
            if self._as_json:
                print(report.as_json(found, source, verdict))
            elif verdict.loops:
                print(report.as_text(found, source, verdict))

        damage = next((each for each in problems if not isinstance(each, Foreign)), None)
        if damage and not self._first_damage:
            self._first_damage = _described(file, damage)
        if self._totals.transcripts == before:
            if not named and all(isinstance(problem, Foreign) for problem in problems):
                self._totals.other_files += 1
                return
            problems = problems or [Damage(0, "holds no transcript")]
            if len(problems) > _MAX_PROBLEMS:
                more = f"and {len(problems) - _MAX_PROBLEMS:,} more lines: this is no transcript"
                problems[_MAX_PROBLEMS:] = [Damage(0, more)]
        self._problems += len(problems)
        for problem in problems:
            print(_described(file, problem), file=sys.stderr)


def _described(file: Path, damage: Damage) -> str:
    where = f"{file}, line {damage.line}" if damage.line else file
    return report.spelled_out(f"{where}: {damage.problem}")


def _place(file: Path, line: int) -> str:
    return f"{file}:{line}" if line else str(file)
