"""Turns the errors that a user can mend into a message and an exit code."""

import contextlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        from loopguard.config import ConfigError
        from loopguard.guard.controls import NotFound, NotPossible
        from loopguard.store.database import DatabaseError

        if not isinstance(error, ConfigError | DatabaseError | NotFound | NotPossible):
            raise
        for line in str(error).splitlines():
            print(
                "loopguard:", "".join(c if c.isprintable() else " " for c in line), file=sys.stderr
            )
        sys.exit(2 if isinstance(error, ConfigError | DatabaseError) else 1)
