"""Reduce a happening to hashes that can be stored."""

import re

import msgspec
from xxhash import xxh3_64_intdigest

from loopguard.loops.rules import LoopRules
from loopguard.loops.secrets import mask_secrets
from loopguard.steps import Happening, Said, Step

_NOISE = re.compile(r"(?i)(?:chunk.id|wall.time\w*|PGID)\W{1,3}[\w.]+|<system-reminder>[^<]*")


class Print(msgspec.Struct, frozen=True, array_like=True):
    person: bool = False
    digest: int = 0
    preview: str = ""


def fingerprint(happening: Happening, rules: LoopRules) -> Print:
    if not isinstance(happening, Step):
        return Print(
            isinstance(happening, Said) and not happening.text.startswith(("<", "System:"))
        )
    if not happening.actions:
        return Print(preview="reply")
    seen = [(a.tool, a.arguments, _NOISE.sub("", a.result)) for a in happening.actions]
    preview = ", ".join(f"{a.tool}({mask_secrets(a.arguments)[:80]})" for a in happening.actions)
    return Print(False, xxh3_64_intdigest(ascii(sorted(seen)).encode()), preview)
