"""The `[loops]` table of the configuration."""

from string import Template
from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from loopguard.units import Count, PositiveDuration

# How many of a thread's latest steps a new one is compared with.
WINDOW = 40
PLACEHOLDERS = ("summary", "count", "actions", "advice")


def _spelling(value: object) -> object:
    return "_".join(value.lower().replace("-", " ").split()) if isinstance(value, str) else value


def _list(value: object) -> object:
    """An environment variable gives a list as "a, b"."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


_DetectorName = Literal[
    "repeat", "cycle", "failure", "undo", "similar", "reread", "search", "text", "wait", "runaway"
]
DETECTORS: tuple[str, ...] = get_args(_DetectorName)
Detector = Annotated[_DetectorName, BeforeValidator(_spelling)]
Names = Annotated[tuple[str, ...], BeforeValidator(_list)]
Threshold = Annotated[Count, Field(ge=2, le=10_000)]


class LoopRules(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    on_stop: Annotated[
        Literal["final_answer", "reply", "reject", "pause"], BeforeValidator(_spelling)
    ] = "final_answer"
    note_after: Threshold = 3
    stop_after: Threshold = 6
    search_note_after: Threshold = 6
    search_stop_after: Threshold = 20
    max_polls: Threshold = 100
    slow_step: PositiveDuration = 10.0
    judge: bool = False
    exempt_tools: Names = ()
    waiting_tools: Names = ()
    ignore_arguments: Names = ()
    disable: Annotated[tuple[Detector, ...], BeforeValidator(_list)] = ()
    note: str | None = None
    final_answer: str | None = None
    advice: dict[Detector, str] = {}

    @field_validator("note", "final_answer")
    @classmethod
    def _known_placeholders(cls, wording: str | None) -> str | None:
        if wording is None:
            return None
        if not wording.strip():
            raise ValueError("is blank: leave it out for the standard wording")
        for name in Template(wording).get_identifiers():
            if name not in PLACEHOLDERS:
                known = ", ".join(f"${known}" for known in PLACEHOLDERS)
                raise ValueError(f"${name} is not a placeholder: use {known}, or $$ for a dollar")
        return wording

    @model_validator(mode="after")
    def _note_comes_first(self) -> Self:
        for kind in ("", "search_"):
            note, stop = getattr(self, f"{kind}note_after"), getattr(self, f"{kind}stop_after")
            if stop <= note:
                raise ValueError(
                    f"{kind}stop_after ({stop}) must be more than {kind}note_after ({note}), "
                    "so that the agent is told before it is stopped"
                )
        return self

    @property
    def memory(self) -> int:
        """How many of a thread's latest fingerprints rebuild a tracker that judges the same."""
        # The longest count is a wait's, where each poll may come with a sleep and two messages.
        return 4 * (max(self.max_polls, self.stop_after, self.search_stop_after) + WINDOW)
