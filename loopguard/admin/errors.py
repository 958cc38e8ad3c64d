"""Errors of the admin API, the same over HTTP and straight from the ledger."""

import contextlib
from collections.abc import Iterator

from pydantic import ValidationError

from loopguard.errors import DatabaseError, NotFound, NotPossible
from loopguard.text import clean

_MAX_MESSAGE = 500


class ApiError(Exception):
    """`fields` says what is wrong with each input, for a form to show beside it."""

    def __init__(self, status: int, message: str, fields: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.fields = fields or {}


def bad_input(fields: dict[str, str]) -> ApiError:
    # A field's name and value are the sender's, and may not be valid Unicode.
    fields = {clean(name): clean(why, _MAX_MESSAGE) for name, why in fields.items()}
    message = "; ".join(f"{name}: {why}" for name, why in fields.items())
    return ApiError(400, message[:_MAX_MESSAGE], fields)


@contextlib.contextmanager
def as_api_errors() -> Iterator[None]:
    """Raise the errors that a caller can act on as `ApiError`."""
    try:
        yield
    except ValidationError as error:
        fields = {
            ".".join(map(str, each["loc"])) or "body": each["msg"].removeprefix("Value error, ")
            for each in error.errors()
        }
        raise bad_input(fields) from None
    except NotFound as error:
        raise ApiError(404, str(error)) from None
    except NotPossible as error:
        raise ApiError(409, str(error)) from None
    except DatabaseError as error:
        raise ApiError(503, str(error)) from None
