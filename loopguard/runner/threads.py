"""An attempt's conversations, and which of the guard's stops the agent has got past."""

from loopguard.wire.clients import ClientInfo
from loopguard.wire.request import Request


class Threads:
    """Numbers conversations in the order in which they begin, so a parent's is the lower."""

    def __init__(self) -> None:
        self._count = 0
        self._by_opening: dict[tuple[str, str, int], int] = {}  # by ids and first message
        self._by_reply: dict[str, int] = {}  # by the provider's id for a reply
        self._standing: dict[int, str] = {}  # by thread: the stop that it was left at
        self._reasons: set[str] = set()  # of every stop so far
        self._turns: list[tuple[str, int]] = []  # each one's call id and thread

    def __len__(self) -> int:
        """Return the number of conversations. Those that open alike count once."""
        return len(self._by_opening)

    def turn(self, client: ClientInfo, request: Request, call_id: str) -> int:
        """Return the number of a request's thread, and clear its stop and those of later ones."""
        thread = self._by_reply.get(request.options.previous) if request.stateful else None
        if thread is None:
            root = 0 if client.thread or request.stateful else request.root()
            key = (client.session, client.thread or request.options.conversation, root)
            # An agent that is started twice with one prompt opens the same way both times.
            is_new = root and not request.reply_starts(1)
            if is_new or key not in self._by_opening:
                self._count += 1
                self._by_opening[key] = self._count
            thread = self._by_opening[key]
        self._standing = {n: reason for n, reason in self._standing.items() if n < thread}
        self._turns.append((call_id, thread))
        return thread

    def replied(self, thread: int, reply_id: str, calls_tools: bool) -> None:
        if reply_id:  # a provider that stores the conversation is sent it in place of the history
            self._by_reply[reply_id] = thread
        if self._standing.get(thread) == "noted" and not calls_tools:  # it has heeded the note
            del self._standing[thread]

    def stop(self, thread: int, reason: str) -> None:
        """`reason` is loop, denied, or noted: warned of a loop, which counts if it quits there."""
        self._standing[thread] = reason
        self._reasons.add(reason)

    def deny(self, call_id: str) -> None:
        """Record a denial that is learnt of late, from the session's events."""
        for index, (known, thread) in enumerate(self._turns):
            if known == call_id:
                self._reasons.add("denied")
                if all(later > thread for _, later in self._turns[index + 1 :]):
                    self._standing[thread] = "denied"

    def stands(self, reason: str) -> bool:
        """Return whether a thread was left at such a stop, and no earlier one carried on."""
        return reason in self._standing.values()

    def got_past(self, reason: str) -> bool:
        """Return whether such a stop was seen in a thread, and the agent has carried on since."""
        return reason in self._reasons and not self.stands(reason)
