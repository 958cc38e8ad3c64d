"""The `[loops]` table of the configuration."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, field_validator


class LoopRules(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    on_stop: Literal["final_answer", "reply", "reject", "pause"] = "final_answer"
    note_after: int = 3
    stop_after: int = 6

    @field_validator("on_stop", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @property
    def memory(self) -> int:
        """How many of a thread's latest prints rebuild a watch that judges the same."""
        return 400
