"""What LoopGuard tells the model, and the person behind it. Loop notes are in `loops`."""

import shlex
from datetime import UTC, datetime

from loopguard.spend.budgets import BudgetPeriod
from loopguard.spend.caps import CapName, CapUsage, show
from loopguard.spend.periods import zone
from loopguard.store.records import Approval, Caller, Session
from loopguard.units import NANO, format_duration

_RUN_DECIDES = "`loopguard run` decides what comes next."


def _is_running(session: Session) -> bool:
    """Whether `loopguard run` is in charge, and retries without a person."""
    return session.run is not None and session.run.outcome is None


def _by_whom(session: Session, contact: str) -> str:
    """A key holder cannot run our commands, so they are told whom to ask."""
    return (
        f", ask {contact or 'an admin of this LoopGuard'} to run" if session.caller.key_id else ""
    )


def _amount(cap: CapName, value: int) -> str:
    return f"{max(value / NANO, 0.01):.2f}" if cap == "max_usd" else str(value)


def resume_command(session: str, reached: CapUsage | None = None, needs: int = 0) -> str:
    """Return the command that lifts a stop, with a cap high enough for the refused call."""
    words = ["loopguard", "resume"]
    options = []
    if reached is not None:
        more = max(2 * reached.cap, reached.used + 2 * needs, 1)
        if reached.name == "timeout":
            value = format_duration(max(more, reached.used + reached.cap) / 1000)
        else:
            value = _amount(reached.name, more)
        options = ["--phase", reached.phase] if reached.phase else []
        options += ["--" + reached.name.replace("_", "-"), value]
    ordered = [*options, "--", session] if session.startswith("-") else [session, *options]
    return shlex.join([*words, *ordered])


def wrap_up_note(reached: CapUsage) -> str:
    return (
        f"[LoopGuard] At this point the run has used {reached.figures} and is close to its "
        f"{reached.subject} cap. Wrap up: finish the step in hand, start nothing new, "
        "leave the work in a consistent state, and give your final answer soon."
    )


def last_call_note(reached: CapUsage) -> str:
    return (
        f"[LoopGuard] The run has reached its {reached.subject} cap, so this turn is the "
        "last and has no tools. Give your final answer now: what was done, what remains, and "
        "what blocks it. Do not claim work that is unfinished."
    )


def steer_note(text: str) -> str:
    return f"[LoopGuard] A message from the person who oversees this run: {text}"


def cap_reached(
    session: Session, reached: CapUsage, needs: int = 0, last: bool = False, contact: str = ""
) -> str:
    need = f", and this call could need {show(reached.name, needs)}" if needs else ""
    if last and reached.name in ("max_usd", "max_tokens"):
        need = ", which left room only for a final answer"
    remedy = f"To go on{_by_whom(session, contact)}: {resume_command(session.id, reached, needs)}"
    if reached.phase and _is_running(session):
        remedy = _RUN_DECIDES
    return (
        f"Stopped by the {reached.title}: {reached.figures} used{need}. It does not reset. {remedy}"
    )


def loop_stopped(session: Session, summary: str, verb: str = "Stopped", contact: str = "") -> str:
    if verb == "Stopped" and _is_running(session):
        return f"Stopped a loop: {summary}. {_RUN_DECIDES}"
    return (
        f"{verb} a loop: {summary}. Give it new instructions, or if that was "
        f"no loop{_by_whom(session, contact)}: {resume_command(session.id)}"
    )


def cut_short(why: str) -> str:
    return f"[LoopGuard] This work was cut short and may be unfinished. {why}"


def halted_by_person(session: Session, verb: str = "stopped", contact: str = "") -> str:
    remedy = f"To go on{_by_whom(session, contact)}: {resume_command(session.id)}"
    return f"A person {verb} this session. {remedy}"


def approval_needed(caller: Caller, approval: Approval, contact: str) -> str:
    """A line for the agent's terminal. The command comes first, as a narrow one cuts the end."""
    command = f"loopguard approve {approval.id}"
    return f"LoopGuard: approval needed: {_ask(caller, contact)}{command} for {approval.preview}"


def paused(session: Session, for_loop: bool, contact: str) -> str:
    """A line for the agent's terminal."""
    why = "in a loop" if for_loop else "by a person"
    return f"LoopGuard: paused {why}: {_ask(session.caller, contact)}{resume_command(session.id)}"


def _ask(caller: Caller, contact: str) -> str:
    return f"ask {contact or 'your admin'} to run " if caller.key_id else ""


def budget_spent(
    period: BudgetPeriod, name: CapName, cap: int, used: int, needs: int, contact: str = ""
) -> str:
    budget = period.budget
    resets = "It does not reset."
    if period.end is not None:
        local = datetime.fromtimestamp(period.end, UTC).astimezone(zone(budget.timezone))
        utc = f" ({datetime.fromtimestamp(period.end, UTC):%Y-%m-%d %H:%M} UTC)"
        resets = f"It resets at {local:%Y-%m-%d %H:%M %Z}{utc if local.utcoffset() else ''}."
    more = _amount(name, max(cap // 4, used + 2 * needs - cap))
    grant = shlex.join(["loopguard", "budgets", "grant", budget.name, "--" + name[4:], more])
    who = f"Ask {contact} to" if contact else "An admin can"
    return (
        f"Stopped by the budget {budget.name}: {show(name, used)} of {show(name, cap)} used, and "
        f"this call could need {show(name, needs)}. {resets} {who} add to it: {grant}"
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
