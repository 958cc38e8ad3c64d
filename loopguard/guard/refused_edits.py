"""What to do when a provider refuses a request that LoopGuard has edited.

The call is admitted again without the edits. If that works, they were the cause: the host and
model go without them for a while, and their notes are withdrawn.
"""

import contextlib

from msgspec.structs import replace

from loopguard.events import EditDropped
from loopguard.guard import routing
from loopguard.guard.edits import Edits
from loopguard.guard.flow import Flow
from loopguard.guard.interfaces import Buffered, UpstreamResponse, read_and_close
from loopguard.guard.services import Services
from loopguard.guard.writer import Admission
from loopguard.policy.call import Edit, PreparedCall
from loopguard.store.ledger import LedgerDown
from loopguard.store.records import new_id
from loopguard.store.unit_of_work import Prefetch, UnitOfWork
from loopguard.wire import compression
from loopguard.wire.body import BadRequest, encode, loads, obj
from loopguard.wire.notes import Note

REFUSAL_STATUSES = (400, 422)
_MAX_ERROR_BYTES = 2**20
_NAMES: dict[Edit, str] = {
    "usage": "the request for usage",
    "limit": "the output limit",
    "notes": "a note",
    "old_notes": "earlier notes",
    "final": "the call for a final answer",
}
# Words by which an error can single out one of several edits.
_MENTIONS: dict[Edit, tuple[bytes, ...]] = {
    "usage": (b"stream_options", b"include_usage"),
    "limit": (b"_tokens", b"Tokens", b"num_predict", b"thinking"),
}


class EditRefused(Exception):
    """The provider refused an edited request, which can be tried again without `dropped`."""

    def __init__(self, edits: Edits, dropped: frozenset[Edit], response: Buffered) -> None:
        self.edits, self.dropped, self.response = edits, dropped, response

    def retry(self, call: PreparedCall) -> PreparedCall:
        return replace(
            call, row=replace(call.row, id=new_id()), refused=call.refused | self.dropped
        )


async def check(
    call: PreparedCall,
    edits: Edits,
    response: UpstreamResponse,
    earlier: EditRefused | None,
) -> UpstreamResponse:
    """Raise `EditRefused` if an edit is left to drop. Otherwise return the error for the agent."""
    error = await _read_error(response)
    untried = edits.kinds - call.refused
    # The model has seen earlier notes, and may have signed its thinking over them: they go last.
    dropped = untried & {"final"} or untried - {"old_notes"} or untried
    if dropped:
        raise EditRefused(edits, dropped, error)
    if edits.limit is not None:
        return _with_remark(error)
    return earlier.response.again() if earlier and "old_notes" in earlier.dropped else error


async def learn(
    services: Services, flow: Flow, admission: Admission, refused: EditRefused, kept: list[Note]
) -> None:
    """Keep what a retry without the edits has shown. `kept` are the notes that it still had."""
    named = {
        e for e in refused.dropped if any(m in refused.response.body for m in _MENTIONS.get(e, ()))
    }
    causes = frozenset(named or refused.dropped)
    key = (flow.upstream.url, admission.row.model)
    services.refused_edits[key] = services.refused_edits.get(key, frozenset()) | causes - {
        "old_notes"
    }
    what = " or ".join(_NAMES[edit] for edit in sorted(causes))
    event = EditDropped(
        text=f"{flow.upstream.host} refused {what}, so LoopGuard went on without.",
        session=admission.session.id,
        reason="edit_refused",
        thread=admission.row.thread,
        call_id=admission.row.id,
    )

    def withdraw(work: UnitOfWork) -> None:
        session = work.open_session(admission.session.name, admission.call.caller)
        for note in refused.edits.notes:
            if note not in kept and (note.kind == "final" or "final" not in refused.dropped):
                work.add_note(session, Note(note.anchor, "withdrawn", note.kind))
        work.emit(event)

    with contextlib.suppress(LedgerDown):
        await services.ledger.run(withdraw, Prefetch((admission.session.name,)))


async def _read_error(response: UpstreamResponse) -> Buffered:
    body = await read_and_close(response, _MAX_ERROR_BYTES)
    headers = routing.without(response.headers, "content-length")
    if encoding := dict(headers).get("content-encoding"):
        with contextlib.suppress(compression.CodingError, BadRequest):
            body = compression.decode_request(body, encoding)
            headers = routing.without(headers, "content-encoding")
    return Buffered(response.status, headers, body)


def _with_remark(error: Buffered) -> Buffered:
    """Say in the provider's own error, whose code clients act on, that the limit was ours."""
    remark = (
        " [LoopGuard] LoopGuard set this request's output limit, which may be the cause. A cap "
        "does not leave room to send it without. Raise the cap, or set a limit in the agent."
    )
    parsed = loads(error.body)
    top = obj(parsed[0] if isinstance(parsed, list) and parsed else parsed)
    for holder, field in ((obj(top.get("error")), "message"), (top, "message"), (top, "error")):
        if isinstance(holder.get(field), str):
            holder[field] += remark
            return Buffered(error.status, error.headers, encode(parsed))
    if top:
        return Buffered(error.status, error.headers, encode(top | {"loopguard": remark.strip()}))
    return Buffered(error.status, error.headers, error.body + remark.encode())
