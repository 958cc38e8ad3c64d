"""Turns the errors that a user can fix into a message and an exit code."""

import contextlib
import sys
from collections.abc import Iterator

from loopguard.cli.output import printable


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        from loopguard.config import ConfigError
        from loopguard.sessions.controls import NotFound, NotPossible
        from loopguard.store.database import DatabaseError

        if not isinstance(error, ConfigError | DatabaseError | NotFound | NotPossible):
            raise
        for line in str(error).splitlines():
            print("loopguard:", printable(line), file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError | DatabaseError) else 1)
