"""Score loop detection on labelled runs, for each source and with each source left out.

    python -m tools.loops.score [RUNS.jsonl[.gz] ...] [--fit] [--wrong] [--disguise]

Most horizons in `loopguard/loops/escalation.py` follow from settings. Those in `CANDIDATES` are
chosen from data: `--fit` chooses them on all sources but one, scores that one, and adds up.
"""

import argparse
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from unittest import mock

from loopguard.loops import LoopRules, escalation
from tools.loops.runs import ROOT, Alarms, Run, alarms, load

DEFAULT_RUNS = [
    ROOT.parent / "shared/loops" / name for name in ("runs.jsonl.gz", "modern.jsonl.gz")
]
# (note, stop), the most patient first. A tie goes to the more patient.
CANDIDATES = {
    "reworded": [(6, 20), (6, 12), (5, 10), (4, 8), (4, 7)],
    "reworded miss": [(6, 20), (6, 12), (6, 10), (6, 8)],
    "unmoved": [(10, 30), (8, 20), (6, 14), (6, 10), (6, 8)],
    "thrash": [(10, 42), (8, 42), (6, 42)],
    "stale": [(16, 30), (14, 22), (12, 17)],
    "dominant": [(12, 16), (10, 13), (9, 11)],
}
# What one run is worth, by its label: (if noted, if also stopped). Steps saved add up to 1.
WORTH = {"loop": (1, 2), "thrash": (0.5, 0), "healthy": (-1, -20), "unclear": (0, 0)}

Choice = dict[str, tuple[int, int]]


class Fitter:
    """Chooses horizons. A run is replayed only for choices that differ in a stall that it has."""

    def __init__(self, runs: list[Run]) -> None:
        self._shipped = escalation.horizons(LoopRules())
        self._start = {kind: options[0] for kind, options in CANDIDATES.items()}
        self._kinds = {run.id: self._replay(run, self._start).kinds for run in runs}
        self._known: dict[object, Alarms] = {}

    def alarms(self, run: Run, choice: Choice) -> Alarms:
        key = run.id, *(choice[kind] for kind in CANDIDATES if kind in self._kinds[run.id])
        if key not in self._known:
            self._known[key] = self._replay(run, choice)
        return self._known[key]

    def choose(self, runs: list[Run]) -> Choice:
        choice = self._start
        for kind, options in CANDIDATES.items():
            tries = [choice | {kind: option} for option in options]
            choice = max(tries, key=lambda tried: self._worth(runs, tried))
        return choice

    def _worth(self, runs: list[Run], choice: Choice) -> float:
        total = 0.0
        for run in runs:
            found, (if_noted, if_stopped) = self.alarms(run, choice), WORTH[run.label]
            total += found.noted * if_noted + found.stopped * if_stopped + found.saved
        return total

    def _replay(self, run: Run, choice: Choice) -> Alarms:
        table = dict(self._shipped)
        for kind, (note, stop) in choice.items():
            table[kind] = table[kind]._replace(note=note, stop=stop)
        with mock.patch.object(escalation, "horizons", lambda _: table):
            return alarms(run)


def print_scores(title: str, results: list[tuple[Run, Alarms]]) -> None:
    columns = ("loops noted", "loops stopped", "healthy noted", "healthy stopped", "thrash noted")
    print(f"\n{title:36}" + "".join(f"{column:>17}" for column in columns))
    for source in sorted({run.source for run, _ in results}):
        print(f"{source[:35]:36}{_row(pair for pair in results if pair[0].source == source)}")
    print(f"{'all':36}{_row(results)}")


def _row(results: Iterable[tuple[Run, Alarms]]) -> str:
    runs, noted, stopped = Counter[str](), Counter[str](), Counter[str]()
    for run, found in results:
        runs[run.label] += 1
        noted[run.label] += found.noted
        stopped[run.label] += found.stopped
    cells = [(count, label) for label in ("loop", "healthy") for count in (noted, stopped)]
    shares = [
        f"{count[label]}/{runs[label]} {count[label] / runs[label]:6.1%}" if runs[label] else "-"
        for count, label in [*cells, (noted, "thrash")]
    ]
    return "".join(f"{share:>17}" for share in shares)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", type=Path, nargs="*", default=DEFAULT_RUNS)
    parser.add_argument("--fit", action="store_true", help="also leave out each source in turn")
    parser.add_argument("--wrong", action="store_true", help="list misses and false alarms")
    parser.add_argument("--disguise", action="store_true", help="hide tool names and result words")
    arguments = parser.parse_args()
    try:
        runs = [run for path in arguments.files for run in load(path, arguments.disguise)]
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot read the labelled runs: {error}")

    results = [(run, alarms(run)) for run in runs]
    print_scores("As shipped (in-sample)", results)
    if arguments.wrong:
        print("\nLoops not stopped:", *(r.id for r, a in results if r.span and not a.stopped))
        print("Healthy, noted:", *(r.id for r, a in results if r.label == "healthy" and a.noted))
    if arguments.fit:
        # Disguised copies keep the horizons from leaning on word lists.
        both = runs + [
            run for path in arguments.files for run in load(path, not arguments.disguise)
        ]
        fitter, left_out = Fitter(both), []
        for source in {run.source for run in runs}:
            choice = fitter.choose([run for run in both if run.source != source])
            left_out += [(run, fitter.alarms(run, choice)) for run in runs if run.source == source]
        print_scores("Each source left out", left_out)
        print("\nChosen on all sources:", fitter.choose(both))


if __name__ == "__main__":
    main()
