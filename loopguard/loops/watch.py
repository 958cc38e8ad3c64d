"""The loop state of one thread."""

from dataclasses import dataclass

from loopguard.loops.finding import Finding
from loopguard.loops.prints import Print
from loopguard.loops.rules import LoopRules


@dataclass(frozen=True, slots=True)
class Watch:
    rules: LoopRules
    recent: tuple[int, ...] = ()
    finding: Finding | None = None
    note_due: bool = False

    def cleared(self) -> "Watch":
        return Watch(self.rules)

    def after(self, print: Print) -> "Watch":
        if print.person:
            return self.cleared()
        if not print.digest:
            return Watch(self.rules, self.recent, self.finding)
        recent = (*self.recent[-11:], print.digest)
        count = recent.count(print.digest)
        if count < self.rules.note_after:
            return Watch(self.rules, recent)
        summary = f"{print.preview} gave the same result {count} times"
        stop = count >= self.rules.stop_after
        finding = Finding("repeat", stop, count, summary, (print.preview,) * count)
        return Watch(self.rules, recent, finding, self.finding is None)
