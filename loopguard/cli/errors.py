"""Turns the errors that a user can fix into a message and an exit code."""

import contextlib
import sys
from collections.abc import Iterator

from loopguard.cli.output import printable
from loopguard.errors import ConfigError, DatabaseError, NotFound, NotPossible


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (ConfigError, DatabaseError, NotFound, NotPossible) as error:
        for line in str(error).splitlines():
            print("loopguard:", printable(line), file=sys.stderr)
        sys.exit(1 if isinstance(error, NotFound | NotPossible) else 2)
