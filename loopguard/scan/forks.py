"""Recognise history that a forked or resumed session copied from another log."""

from loopguard.scan.transcript import Transcript
from loopguard.wire.apis.base import is_unique


class SeenReplies:
    """Remembers the replies of every transcript in a scan, as hashes."""

    def __init__(self) -> None:
        self._hashes: set[int] = set()

    def add(self, transcript: Transcript) -> set[int]:
        """Remember a transcript, and return its steps that an earlier one already had.

        A copy has the same content and the same random id. Where ids are missing or mere
        counters, it has the same content and position as in the session that it was forked from.
        """
        inherited, hashes = set(), set()
        for step, reply in enumerate(transcript.replies):
            content = (*reply.texts, *reply.calls)
            ids = (*(call.id for call in reply.calls), reply.id)
            by_id = {hash((id, content)) for id in ids if is_unique(id)}
            in_parent = hash((transcript.forked_from, step, content))
            if by_id & self._hashes or (transcript.forked_from and in_parent in self._hashes):
                inherited.add(step)
            if content:
                hashes |= {*by_id, hash((transcript.id, step, content))}
        self._hashes |= hashes
        return inherited
