"""Show a step in one short line that is safe to store and to print."""

from loopguard.masking import MASK, names_a_secret, preview, secret_field

MAX_CALLS = 3
_MAX_ARGUMENTS = 4
_WIDTH = 80
_TOTAL_WIDTH = 112
_KEY_WIDTH = 32


def call_preview(tool: str, arguments: list[tuple[str, str]]) -> str:
    name = _printable(tool)
    if len(arguments) == 1:
        return f"{name}({_masked(*arguments[0], _WIDTH)})"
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


def step_preview(previews: list[str], calls: int) -> str:
    """`previews` are of the step's first calls."""
    more = calls - len(previews)
    return " + ".join([*previews, f"{more} more"] if more else previews)


def _printable(name: str) -> str:
    return name if name.isidentifier() and len(name) <= _WIDTH else preview(name, _WIDTH)


def _masked(key: str, value: str, width: int) -> str:
    return MASK if names_a_secret(key) else preview(value, width)
