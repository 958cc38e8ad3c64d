"""What LoopGuard tells the model, and the person behind it. Loop notes are in `loops`."""

import shlex
from datetime import UTC, datetime
from typing import NamedTuple

from loopguard.spend.budgets import BudgetPeriod, zone
from loopguard.spend.caps import Account, CapName, show
from loopguard.store.records import Session
from loopguard.units import NANO, format_duration

_SUBJECTS = {"max_usd": "spending", "max_tokens": "token", "max_turns": "turn", "timeout": "time"}


class Reached(NamedTuple):
    """A cap of a session or phase, and how far it has been used."""

    name: CapName
    cap: int
    used: int
    phase: str = ""

    def account(self, session: Session) -> Account:
        return session.phases[self.phase] if self.phase else session.account

    @property
    def figures(self) -> str:
        return f"{show(self.name, self.used)} of {show(self.name, self.cap)}"

    @property
    def title(self) -> str:
        whose = f"phase {self.phase}'s" if self.phase else "session's"
        return f"{whose} {_SUBJECTS[self.name]} cap ({self.name})"


def resume_command(session: str, reached: Reached | None = None, needs: int = 0) -> str:
    words = ["loopguard", "resume"]
    options = []
    if reached is not None:
        more = max(2 * reached.cap, reached.used + 2 * needs, 1)
        if reached.name == "timeout":
            value = format_duration(max(more, reached.used + reached.cap) / 1000)
        else:
            value = f"{max(more / NANO, 0.01):.2f}" if reached.name == "max_usd" else str(more)
        options = ["--phase", reached.phase] if reached.phase else []
        options += ["--" + reached.name.replace("_", "-"), value]
    ordered = [*options, "--", session] if session.startswith("-") else [session, *options]
    return shlex.join([*words, *ordered])


def wrap_up_note(reached: Reached) -> str:
    return (
        f"[LoopGuard] At this point the run has used {reached.figures} and is close to its "
        f"{_SUBJECTS[reached.name]} cap. Wrap up: finish the step in hand, start nothing new, "
        "leave the work in a consistent state, and give your final answer soon."
    )


def last_call_note(reached: Reached) -> str:
    return (
        f"[LoopGuard] The run has reached its {_SUBJECTS[reached.name]} cap, so this turn is the "
        "last and has no tools. Give your final answer now: what was done, what remains, and "
        "what blocks it. Do not claim work that is unfinished."
    )


def steer_note(text: str) -> str:
    return f"[LoopGuard] A message from the person who oversees this run: {text}"


def cap_reached(session: str, reached: Reached, needs: int = 0, last: bool = False) -> str:
    need = f", and this call could need {show(reached.name, needs)}" if needs else ""
    if last and reached.name in ("max_usd", "max_tokens"):
        need = ", which left room only for a final answer"
    return (
        f"Stopped by the {reached.title}: {reached.figures} used{need}. It does not reset. "
        f"To go on: {resume_command(session, reached, needs)}"
    )


def loop_stopped(session: str, summary: str, verb: str = "Stopped") -> str:
    return (
        f"{verb} a loop: {summary}. Give it new instructions, or if that was "
        f"no loop: {resume_command(session)}"
    )


def cut_short(why: str) -> str:
    return f"[LoopGuard] This work was cut short and may be unfinished. {why}"


def operator_stopped(session: str) -> str:
    return f"A person stopped this session. To go on: {resume_command(session)}"


def budget_spent(span: BudgetPeriod, name: CapName, cap: int, used: int, needs: int) -> str:
    budget = span.budget
    resets = "It does not reset."
    if span.end is not None:
        local = datetime.fromtimestamp(span.end, UTC).astimezone(zone(budget.timezone))
        utc = f" ({datetime.fromtimestamp(span.end, UTC):%Y-%m-%d %H:%M} UTC)"
        resets = f"It resets at {local:%Y-%m-%d %H:%M %Z}{utc if local.utcoffset() else ''}."
    grant = shlex.join(["loopguard", "budgets", "grant", budget.name, "--" + name[4:], "N"])
    return (
        f"Stopped by the budget {budget.name}: {show(name, used)} of {show(name, cap)} used, and "
        f"this call could need {show(name, needs)}. {resets} An admin can add to it: {grant}"
    )


def unpriced(model: str) -> str:
    quoted = model.replace("\\", "\\\\").replace('"', '\\"')
    return (
        f"No price is known for the model {model!r}, so a dollar cap cannot hold. Check its "
        f'spelling, or add this to loopguard.toml:\n[prices."{quoted}"]\n'
        "input = 3.0    # dollars per million tokens\noutput = 15.0\n"
        'For a deployment or an ARN, name the model behind it instead:\nlike = "gpt-4o"\n'
        'For a local server, set provider = "free" on its upstream.'
    )


def unmetered(path: str) -> str:
    return (
        f"{path} spends money in units that LoopGuard cannot meter, so a cap cannot hold. "
        "Send it to the provider directly, or in a session with no cap or budget on spend."
    )


def unbounded(why: str) -> str:
    return (
        f"This call's cost has no bound ({why}), and the config refuses such calls under a cap. "
        'To hold an allowance for them instead:\n[session]\nunbounded = "allow"'
    )
