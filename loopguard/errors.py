"""The errors that a user can act on. A command prints their message, with no traceback."""


class ConfigError(Exception):
    """A setting is invalid. The message names its source, its key and what to write instead."""


class DatabaseError(Exception):
    """The database cannot be used. The message says why, and holds no password."""


class NotFound(Exception):
    """The session, approval, budget, key or user that was named does not exist."""


class NotPossible(Exception):
    """The action is valid, but cannot be done in the present state."""
