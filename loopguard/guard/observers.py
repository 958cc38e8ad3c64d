"""Deprecated names."""

from loopguard.events import Sink

Observer = Sink
