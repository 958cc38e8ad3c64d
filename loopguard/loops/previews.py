"""Show a step in one short line that is safe to store and to print."""

from loopguard.loops.parse.arguments import Field
from loopguard.masking import MASK, names_a_secret, preview, secret_field

_MAX_ARGUMENTS = 4
_WIDTH = 80
_TOTAL_WIDTH = 112
_KEY_WIDTH = 32


def call_preview(tool: str, fields: list[Field]) -> str:
    name = _printable(tool)
    if len(fields) == 1:
        key, value, _ = fields[0]
        return f"{name}({_masked(key, value, _WIDTH)})"
    arguments = [field[:2] for field in fields]
    secret = secret_field(dict(arguments))
    # Short values first: they say where, and long ones are mostly content.
    chosen = sorted(arguments, key=lambda pair: len(pair[1]) > _WIDTH)[:_MAX_ARGUMENTS]
    room, shown = _TOTAL_WIDTH, {}
    for done, (key, value) in enumerate(sorted(chosen, key=lambda pair: len(pair[1]))):
        width = min(max(room // (len(chosen) - done) - len(key), 16), _WIDTH)
        masked = MASK if key == secret else _masked(key, value, width)
        shown[key] = f"{_printable(key)[:_KEY_WIDTH]}={masked}"
        room -= len(shown[key])
    return f"{name}({', '.join([shown[key] for key, _ in chosen])})"


def _printable(name: str) -> str:
    return name if name.isidentifier() and len(name) <= _WIDTH else preview(name, _WIDTH)


def _masked(key: str, value: str, width: int) -> str:
    return MASK if names_a_secret(key) else preview(value, width)
