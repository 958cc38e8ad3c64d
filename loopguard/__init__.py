"""LoopGuard: a circuit breaker for AI agents.

The names here guard a Python program from inside. See docs/python.md.
"""

# Type checkers take this as true. Importing `typing` for it would slow the status line.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from loopguard.config import ConfigError
    from loopguard.frontends.inprocess.api import LoopGuard, Session, Usage
    from loopguard.frontends.inprocess.transport import Transport

__all__ = ["ConfigError", "LoopGuard", "Session", "Transport", "Usage"]

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):
        """Import on first use, so that the command line stays quick."""
        if name not in __all__:
            raise AttributeError(f"module 'loopguard' has no attribute {name!r}")
        from loopguard.frontends.inprocess import api

        return getattr(api, name)
