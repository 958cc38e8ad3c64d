"""What a run is to do: its phases, and the gates that each must pass."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from loopguard.config.files import read_toml
from loopguard.config.validation import Location, normalise, place_in, validate
from loopguard.errors import ConfigError
from loopguard.runner.command import PLACEHOLDER
from loopguard.spend import tags
from loopguard.spend.caps import CapSettings
from loopguard.units import Count, PositiveDuration

# The judge's calls have an account of their own, so that a spent phase can still be judged.
JUDGE_PHASE = "goal-judge"
# Linux passes no argument or variable over 128 KiB, and a prompt is made of several texts.
MAX_TEXT_BYTES = 90_000
_MAX_PHASES = 50


def _usable(text: str) -> str:
    if not text.strip():
        raise ValueError("is blank")
    if "\0" in text:
        raise ValueError("holds a NUL character")
    if len(text.encode(errors="replace")) > MAX_TEXT_BYTES:
        raise ValueError(f"is over {MAX_TEXT_BYTES:,} bytes: put it in a file, and name the file")
    return text


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Text = Annotated[str, AfterValidator(_usable)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_listed)]
Attempts = Annotated[Count, Field(ge=1)]


class Phase(CapSettings):
    name: Text
    prompt: Text
    artifact: Annotated[Text, AfterValidator(str.strip)] | None = None
    check: Texts = ()
    check_timeout: PositiveDuration | None = None
    goal: Texts = ()
    protect: Texts = ()
    score: Text | None = None
    attempts: Attempts | None = None
    max_idle: Count | None = None
    checkpoint: bool = False

    @property
    def account(self) -> str:
        """The phase's name in the ledger, which allows only a few kinds of character."""
        return re.sub(r"[^A-Za-z0-9._:-]", _ascii_form, self.name.strip())[:128]

    @property
    def gated(self) -> bool:
        return bool(self.artifact or self.check or self.goal)

    @property
    def can_be_tested(self) -> bool:
        """Whether a gate or a score could show that another attempt did better."""
        return self.gated or self.score is not None

    @property
    def only_improves(self) -> bool:
        """Whether it has a score, and no check or goal to say when the work is done."""
        return self.score is not None and not (self.check or self.goal)

    @field_validator("name")
    @classmethod
    def _one_line(cls, name: str) -> str:
        if len(name := " ".join(name.split())) > 60 or re.search(r"[\0-\x1f\x7f-\x9f]", name):
            raise ValueError("must be a short line of text")
        if name.casefold().replace(" ", "-") == JUDGE_PHASE:
            raise ValueError("is what the judge's calls are counted under: choose another")
        return name

    @field_validator("max_usd", "max_tokens", "max_turns", "timeout")
    @classmethod
    def _not_zero(cls, cap: Any) -> Any:
        if cap == 0:
            raise ValueError("is 0, so the phase could never run")
        return cap


def _ascii_form(character: re.Match[str]) -> str:
    return "-" if character[0].isascii() else f"{ord(character[0]):x}"


class Workflow(BaseModel):
    model_config = ConfigDict(extra="forbid")

    protect: Texts = ()  # in every phase
    phases: tuple[Phase, ...]

    @model_validator(mode="after")
    def _has_distinct_phases(self) -> Self:
        if not 0 < len(self.phases) <= _MAX_PHASES:
            raise ValueError(f"phases: a workflow needs 1 to {_MAX_PHASES} [[phases]]")
        accounts = [phase.account.casefold() for phase in self.phases]
        for phase, account in zip(self.phases, accounts, strict=True):
            if accounts.count(account) > 1:
                raise ValueError(f"phase {phase.name!r}: name: is used twice")
        return self


def read_workflow(path: Path) -> tuple[Phase, ...]:
    table = normalise(Workflow, read_toml(path), str(path))

    def source_of(location: Location) -> str:
        if len(location) < 2 or not isinstance(index := location[1], int):
            return place_in(path, location)
        entry = table["phases"][index]
        name = entry.get("name") if isinstance(entry, dict) else None
        label = repr(name) if isinstance(name, str) and name.strip() else index + 1
        return place_in(f"{path}: phase {label}", location[2:3])

    workflow = validate(Workflow, table, source_of)
    return tuple(_protecting(phase, workflow.protect) for phase in workflow.phases)


def _protecting(phase: Phase, globs: tuple[str, ...]) -> Phase:
    return phase.model_copy(update={"protect": globs + phase.protect})


def _valid_tags(given: tuple[str, ...]) -> tuple[str, ...]:
    """Refuse now any tag for which the guard would refuse every call."""
    cleaned = []
    for text in given:
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name and value):
            raise ValueError(f"{text!r} is not NAME=VALUE, as in project=atlas")
        if ";" in text or not text.isprintable():
            raise ValueError(f"{text!r} has a semicolon or a control character")
        cleaned.append(f"{name}={value}")
    tags.parse("; ".join(cleaned))
    return tuple(cleaned)


class Job(BaseModel):
    """The flags of `loopguard run` that say what to do."""

    command: tuple[str, ...]
    prompt: Text | None = None
    check: Texts = ()
    check_timeout: PositiveDuration = 600.0
    goal: Texts = ()
    protect: Texts = ()
    score: Text | None = None
    attempts: Attempts = 3
    max_idle: Count = 3
    require_guard: bool = False
    notify: Text | None = None
    tag: Annotated[tuple[str, ...], AfterValidator(_valid_tags)] = ()
    workflow: Path | None = None

    def phases(self) -> tuple[Phase, ...]:
        """Return the workflow's phases, or one with no name. The flags' gates go to the last."""
        if self.workflow is None:
            return (self._only_phase(),)
        phases = [_protecting(phase, self.protect) for phase in read_workflow(self.workflow)]
        *earlier, last = phases
        for phase in phases:
            texts = (self.prompt or "") + phase.prompt
            if len(texts.encode(errors="replace")) > MAX_TEXT_BYTES:
                raise ConfigError(
                    f"{self.workflow}: phase {phase.name!r}: prompt: with --prompt it is over "
                    f"{MAX_TEXT_BYTES:,} bytes: put it in a file, and name the file"
                )
        gates = {
            "check": last.check + self.check,
            "goal": last.goal + self.goal,
            "score": self.score or last.score,
        }
        return (*earlier, last.model_copy(update=gates))

    def _only_phase(self) -> Phase:
        prompt = self.prompt or "\n".join(self.goal)
        if not prompt and self.takes_prompt:
            raise ConfigError("The command has {prompt}, so give --prompt or --workflow.")
        return Phase.model_construct(
            name="",
            prompt=prompt,
            check=self.check,
            goal=self.goal,
            protect=self.protect,
            score=self.score,
        )

    @property
    def takes_prompt(self) -> bool:
        return any(PLACEHOLDER in word for word in self.command)
