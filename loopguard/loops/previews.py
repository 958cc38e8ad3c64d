"""Show a step in one short line that is safe to store and to print."""

from loopguard.masking import MASK, mask_secrets, names_a_secret, secret_field

_WIDTH = 80
_VALUE_WIDTH = 32
_MOST_ARGUMENTS = 4
MOST_CALLS = 3
# Masking reads past the cut, so that it sees a secret whole.
_MARGIN = 100


def call_preview(tool: str, arguments: list[tuple[str, str]]) -> str:
    if len(arguments) > 1 and (secret := secret_field(dict(arguments))):
        arguments = [(key, MASK if key == secret else value) for key, value in arguments]
    if len(arguments) == 1:
        key, value = arguments[0]
        shown = _masked(key, value, _WIDTH)
    else:
        # Short values first: they say where, and long ones are mostly content.
        usage_pattern = sorted(arguments, key=lambda pair: len(pair[1]) > _WIDTH)[:_MOST_ARGUMENTS]
        width = _WIDTH if len(arguments) == 2 else 2 * _VALUE_WIDTH
        shown = ", ".join(
            [
                f"{_clip(key, _VALUE_WIDTH)}={_masked(key, value, width)}"
                for key, value in usage_pattern
            ]
        )
    return f"{_clip(tool, _WIDTH)}({_clip(shown, _WIDTH + _VALUE_WIDTH)})"


def step_preview(previews: list[str], calls: int) -> str:
    """`previews` are of the step's first calls."""
    more = calls - len(previews)
    return " + ".join([*previews, f"{more} more"] if more else previews)


def _masked(key: str, value: str, width: int) -> str:
    if names_a_secret(key):
        return MASK
    return _clip(mask_secrets(value[: width + _MARGIN]), width)


def _clip(text: str, width: int) -> str:
    short = text if len(text) <= width else text[: width - 1] + "…"
    if not short.isprintable():
        short = " ".join(short.split())
    return short if short.isprintable() else "".join(c if c.isprintable() else "?" for c in short)
