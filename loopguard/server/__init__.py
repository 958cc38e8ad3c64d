"""Puts a guard and its ports together."""

from loopguard.server.server import TOKEN_VARIABLE, Server, run

__all__ = ["TOKEN_VARIABLE", "Server", "run"]
