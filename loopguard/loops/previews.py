"""Show a step in one short line that is safe to store and to print."""

from loopguard.loops.secrets import mask_secrets

_WIDTH = 80
_VALUE_WIDTH = 32
_MOST_ARGUMENTS = 4
_MOST_CALLS = 3
# Masking reads past the cut, so that it sees a secret whole.
_MARGIN = 220


def call_preview(tool: str, arguments: list[tuple[str, str]]) -> str:
    if len(arguments) == 1:
        key, value = arguments[0]
        shown = _masked(key, value, _WIDTH)
    else:
        # Short values first: they say where, and long ones are mostly content.
        telling = sorted(arguments, key=lambda pair: len(pair[1]) > _WIDTH)[:_MOST_ARGUMENTS]
        width = _WIDTH if len(arguments) == 2 else 2 * _VALUE_WIDTH
        shown = ", ".join(
            [f"{_clip(key, _VALUE_WIDTH)}={_masked(key, value, width)}" for key, value in telling]
        )
    return f"{_clip(tool, _WIDTH)}({_clip(shown, _WIDTH + _VALUE_WIDTH)})"


def step_preview(previews: list[str], calls: int) -> str:
    shown = previews[:_MOST_CALLS]
    return " + ".join([*shown, f"{calls - len(shown)} more"] if calls > len(shown) else shown)


def _masked(key: str, value: str, width: int) -> str:
    # The key goes along, since it may be all that marks the value as a secret.
    lead = f"{key[-_VALUE_WIDTH:]}="
    masked = mask_secrets(lead + value[: width + _MARGIN])
    if masked == lead + value[: width + _MARGIN]:
        return _clip(value, width)
    named_secret = mask_secrets(f"{lead}x") != f"{lead}x"
    return "***" if named_secret else _clip(masked.removeprefix(lead), width)


def _clip(text: str, width: int) -> str:
    short = text if len(text) <= width else text[: width - 1] + "…"
    if short.isprintable():
        return short
    return " ".join("".join(c if c.isprintable() else " " for c in short).split())
