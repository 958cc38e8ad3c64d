"""What the agent's model calls show about one attempt."""

import os
import time
from dataclasses import dataclass, field

from loopguard.events import CallFinished
from loopguard.guard.interfaces import Headers, HttpRequest
from loopguard.runner import provider_errors
from loopguard.runner.provider_errors import ProviderError
from loopguard.runner.threads import Threads
from loopguard.runner.transcript import JudgeTranscript
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.request import Request
from loopguard.wire.response import ResponseSummary

# The guard's own refusals that pass with time, as a provider's outage does.
_TEMPORARY_REFUSALS = ("upstream", "shutdown", "database", "rate")


@dataclass(frozen=True)
class ModelAccess:
    """How the agent reaches its model. The judge may use the same way."""

    api: ConversationApi
    path: str
    query: str = field(repr=False)
    headers: Headers = field(repr=False)
    model: str


@dataclass
class AttemptLog:
    """One start of the agent. It is kept in memory only."""

    phase: str = ""
    transcript: JudgeTranscript | None = None
    id: str = field(default_factory=lambda: os.urandom(4).hex())
    access: ModelAccess | None = None
    threads: Threads = field(default_factory=Threads)
    replies: int = 0
    closing_message: str = ""  # the last reply that had any text
    left_calls: bool = False  # the last reply asked for a tool, whose result never came
    repeated: bool = False  # the last reply's text was that of the one before
    refusal: str = ""  # the guard's reason, the last time that it refused a turn
    provider_error: ProviderError | None = None  # of the last turn
    _last_text: str = ""

    def add(self, call: CallFinished, http: HttpRequest | None) -> None:
        """Take in a finished call. `http` is None if it did not come through the run's address."""
        request = call.request
        # Once a conversation has begun, a call without tools is a title, a summary or the like.
        is_aside = request is not None and len(self.threads) > 0 and not request.has_tools
        if call.side or is_aside:
            return
        if call.status:  # otherwise the agent hung up, which says nothing of the provider
            self.provider_error = _provider_error(call)
        if request is None or not isinstance(request.api, ConversationApi):
            return
        if http is not None:
            model = request.options.model
            self.access = ModelAccess(request.api, http.path, http.query, http.headers, model)
        if call.action == "reject":
            self.refusal = call.reason
        if self.transcript is not None:
            self.transcript.add_request(request)
        if request.has_tools:
            self._add_turn(call, request)
        if call.summary is not None and call.status in (0, 200) and not self.provider_error:
            self._add_reply(request, call.summary)
        if self.transcript is not None and call.action in ("final_answer", "reply"):
            self.transcript.add_stop(call.reason)

    def _add_turn(self, call: CallFinished, request: Request) -> None:
        thread = self.threads.turn(call.client, request, call.call_id)
        if call.reason in ("loop", "denied"):
            self.threads.stop(thread, "noted" if call.action == "note" else call.reason)
        if call.summary is not None and call.status == 200:
            self.threads.replied(thread, call.summary.id, bool(call.summary.calls))
        if call.denied:
            self.threads.stop(thread, "denied")

    def _add_reply(self, request: Request, reply: ResponseSummary) -> None:
        self.replies += 1
        self.left_calls = bool(reply.calls)
        self.repeated = bool(reply.text) and reply.text == self._last_text
        self._last_text = reply.text
        # What LoopGuard adds to a reply is advice for a person, and agents read the journal.
        said = (reply.text_end or reply.text).partition("[LoopGuard]")[0].strip()
        self.closing_message = said or self.closing_message
        if self.transcript is not None:
            self.transcript.add_reply(request, reply)

    def cause_of_death(self, exit_code: int) -> ProviderError | None:
        """Return the provider's error that ended the agent. Some agents exit 0 after one."""
        finished = exit_code == 0 and self.replies > 0 and not self.left_calls
        return None if finished else self.provider_error


def _provider_error(call: CallFinished) -> ProviderError | None:
    if call.action == "reject" and call.reason not in _TEMPORARY_REFUSALS:
        return None
    body = call.error.decode(errors="replace") or (call.summary.error if call.summary else "")
    if call.status < 400 and not (call.broke_off or body):
        return None
    return provider_errors.classify(call.status, call.headers, body, time.time())
