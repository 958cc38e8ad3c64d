"""Scan files and folders, and print the results as they come."""

import os
import sys
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from loopguard.loops import LoopRules
from loopguard.scan import opencode_storage, report
from loopguard.scan.files import ReadProblem, event_folder, has_json_name
from loopguard.scan.formats import read_transcripts
from loopguard.scan.readers import LOG_FORMATS
from loopguard.scan.transcript import Transcript
from loopguard.scan.verdict import SeenReplies, explain_steps, judge
from loopguard.spend.prices import PriceCatalog

_MAX_LISTED = 20  # problems in a file that has no transcript, and skipped files
_NO_REPLY = "has messages, but no reply of a model"


class Scan:
    def __init__(
        self, rules: LoopRules, prices: PriceCatalog, *, as_json: bool, explain: bool
    ) -> None:
        self._rules, self._prices = rules, prices
        self._as_json, self._explain = as_json, explain
        self._totals = report.Totals()
        self._seen = SeenReplies()
        self._skipped: list[str] = []  # files in a folder that hold no transcript, each with why
        self._not_json: list[str] = []  # and those that were not opened
        self._failed = False
        self._first_error = ""

    def run(self, paths: list[Path]) -> int:
        """Return the exit code: 0 if all was read, 1 if some was, 2 if no transcript was."""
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
            for file, named in progress.track(self._find_files(paths)):
                self._scan_file(file, named)
        self._print_skipped()
        if not self._totals.transcripts:
            print(self._why_nothing_was_read(), file=sys.stderr)
            return 2
        if not self._as_json:
            print(self._totals)
        return 1 if self._failed else 0

    def _find_files(self, paths: list[Path]) -> list[tuple[Path, bool]]:
        """List each file once, with whether it was named on the command line."""
        found: dict[str, tuple[Path, bool]] = {}  # by real path
        for path in paths:
            if not path.is_dir():
                file = _log_of(path)
                found[os.path.realpath(file)] = (file, True)
                continue
            for file in self._files_in(path):
                if not opencode_storage.is_part(file):
                    file = _log_of(file)
                    found.setdefault(os.path.realpath(file), (file, False))
        return list(found.values())

    def _files_in(self, folder: Path) -> list[Path]:
        def report_error(error: OSError) -> None:
            self._print_problem(error.filename, ReadProblem(0, f"cannot be read: {error.strerror}"))

        walk = os.walk(folder, onerror=report_error)
        files = (Path(parent, name) for parent, _, names in walk for name in names)
        return sorted(filter(os.path.isfile, files))

    def _scan_file(self, file: Path, named: bool) -> None:
        if not (named or has_json_name(file) or opencode_storage.is_storage(file)):
            self._not_json.append(_describe(file, ReadProblem(0, "not named as a JSON file")))
            return
        has_replies, problems = False, []
        waiting: list[Transcript] = []  # reported only if some transcript in the file has a reply
        for found in read_transcripts(file):
            if isinstance(found, ReadProblem):
                problems.append(found)
                continue
            waiting.append(found)
            has_replies |= bool(found.replies)
            if has_replies:
                for each in waiting:
                    self._judge(each, file)
                waiting.clear()

        if not has_replies:
            problems += [ReadProblem(each.line, _NO_REPLY, "unrelated") for each in waiting]
            problems = problems or [ReadProblem(0, "holds no transcript", "unrelated")]
            if not named and all(problem.kind != "error" for problem in problems):
                self._skipped.append(_describe(file, problems[0]))
                return
            if len(problems) > _MAX_LISTED:
                more = f"and {len(problems) - _MAX_LISTED:,} more lines: this is no transcript"
                problems[_MAX_LISTED:] = [ReadProblem(0, more)]
        for problem in problems:
            self._print_problem(file, problem)

    def _judge(self, transcript: Transcript, file: Path) -> None:
        source = f"{file}:{transcript.line}" if transcript.line else str(file)
        if not transcript.replies:
            print(_describe(file, ReadProblem(transcript.line, _NO_REPLY)), file=sys.stderr)
        inherited = self._seen.add(transcript)
        verdict = judge(transcript, inherited, self._rules, self._prices)
        self._totals.add(verdict)
        explanation = explain_steps(transcript, inherited, self._rules) if self._explain else None
        if self._as_json:
            print(report.as_json(transcript, source, verdict, explanation))
        elif verdict.loops or self._explain:
            print(report.as_text(transcript, source, verdict, explanation))
        if verdict.unjudged:
            print(report.unjudged_warning(transcript, source, verdict), file=sys.stderr)

    def _print_problem(self, file: Path, problem: ReadProblem) -> None:
        if problem.kind == "unfinished":
            problem = problem._replace(message="skipped: the last line is unfinished")
        else:
            self._failed = True
        if problem.kind == "error":
            self._first_error = self._first_error or _describe(file, problem)
        print(_describe(file, problem), file=sys.stderr)

    def _print_skipped(self) -> None:
        lines = [f"Skipped {each}" for each in (*self._skipped, *self._not_json)]
        self._totals.other_files = len(lines)
        if len(lines) > _MAX_LISTED and not self._as_json:
            lines[_MAX_LISTED:] = [f"and {len(lines) - _MAX_LISTED:,} more, which --json lists"]
        for line in lines:
            print(line, file=sys.stderr if self._as_json else sys.stdout)

    def _why_nothing_was_read(self) -> str:
        if self._first_error:
            return f"No transcript could be read. Begin with {self._first_error}"
        names = dict.fromkeys(log.name for log in LOG_FORMATS)
        return (
            "No transcript found. `loopguard scan` reads request bodies, JSON Lines of "
            f'{{"id", "messages"}}, and these logs: {", ".join(names)}.'
        )


def _log_of(file: Path) -> Path:
    """Return the file, or its folder if that is one log with a file for each message."""
    return opencode_storage.session_folder(file) or event_folder(file) or file


def _describe(file: Path, problem: ReadProblem) -> str:
    where = f"{file}, line {problem.line}" if problem.line else file
    return report.escaped(f"{where}: {problem.message}")
