"""Reads TOML files, and says how to fix one that is not valid."""

import re
import tomllib
from pathlib import Path

from loopguard.config.validation import (
    BACKSLASH_ADVICE,
    M,
    Table,
    normalise,
    place_in,
    validate,
)
from loopguard.errors import ConfigError
from loopguard.text import decode

# The first pattern that matches the invalid line gives the advice.
# The line itself is never shown, because it could hold a secret.
_ADVICE = {
    r".*\r.": "save the file with LF or CRLF line endings",
    r"[^\"'#]*[\xa0\u2009\u200b\u202f\u3000\ufeff\x00-\x08\x1a]": (
        "it has an invisible character or a special space there, so type the line again"
    ),
    r"[^\"'#]*[\u201c\u201d\u201e\u2018\u2019]": 'replace the curly quotes with straight ones (")',
    r"\s*```": "remove the ``` line",
    r"\s*[\w-]+\s*:": "write key = value, with = and no colon",
    r"\s*(//|;)": "a comment begins with #",
    r"\s*\[[\w.]+[^\w.\]\"'-]": 'such a name needs quotes, as in [prices."openai/gpt-5"]',
    r"\s*\w+( \w+)+\s*=": "join the words of the key with _",
    r"[^=]*=\s*(#|$)": "the value is missing",
    r"[^=]*=\s*(?i:true|false|yes|no|on|off)\s*(#|$)": "write true or false, in lower case",
    r'[^=]*=.*".*\\': BACKSLASH_ADVICE,
    r"[^=]*=\s*[\[{]": "put each text value in quotes, with commas between, and close the bracket",
    r"[^=#]*=[^#]*[\"']": "put the whole value in one pair of quotes, or three for several lines",
    r"[^=]*=": 'the value needs quotes, as in "$5", "15k" or "2h"',
}


def read_toml(path: Path) -> Table:
    """Return the file's table. Raises ConfigError, with the line and the fix where known."""
    try:
        text = decode(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8: save the file as UTF-8") from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: is not valid TOML: {_explain(str(error), text)}") from None
    except RecursionError:
        raise ConfigError(f"{path}: is nested too deeply") from None
    except ValueError:
        raise ConfigError(f"{path}: has a number with too many digits") from None


def _explain(error: str, text: str) -> str:
    """Add advice to tomllib's message, and the line number where it gives none."""
    lines = text.rstrip("\r\n").split("\n")
    error = error.replace("at end of document", f"at line {len(lines)}, the end of the file")
    if "overwrite" in error or "twice" in error:
        return f"{error}; it is set twice, so remove one"
    numbers = re.findall(r"at line (\d+)", error)
    line = "".join(lines[int(numbers[-1]) - 1 :][:1]) if numbers else ""
    advice = next((advice for pattern, advice in _ADVICE.items() if re.match(pattern, line)), "")
    return f"{error}; {advice}" if advice else error


def load_file(model: type[M], path: Path) -> M:
    """Read a TOML file and validate it as `model`. Raises ConfigError."""
    table = normalise(model, read_toml(path), str(path))
    return validate(model, table, lambda location: place_in(path, location))
