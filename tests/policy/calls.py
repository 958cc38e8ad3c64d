"""Builds what policies decide on, without a server or a database."""

import json

from loopguard.loops import LoopTracker
from loopguard.policy.call import PreparedCall
from loopguard.sessions.lineage import Lineage
from loopguard.sessions.loop_state import LoopState
from loopguard.spend.bound import bound
from loopguard.spend.prices import PriceCatalog
from loopguard.store.records import Call, Caller, new_id
from loopguard.wire import routes
from loopguard.wire.clients import ClientInfo
from loopguard.wire.parser import RequestParser

PATH = "/v1/messages"
TOOLS = [{"name": "bash", "input_schema": {"type": "object"}}]


def prepared_call(settings, session="s", *, model="m", limit=100, side=False, body=None, **fields):
    """A call to the Messages API. `body` adds to its request, and `fields` replace the call's."""
    plain = {"model": model, "max_tokens": limit, "messages": [{"role": "user", "content": "Hi"}]}
    data = json.dumps(plain | (body or {})).encode()
    request = RequestParser().read(routes.classify("POST", PATH).api, PATH, data)
    price = PriceCatalog(settings.prices).price("", model, "", 0)
    defaults = {
        "row": Call(new_id(), thread="main", model=model),
        "caller": Caller(),
        "client": ClientInfo("test", side=side),
        "lineage": Lineage(session, "main", 0, 0),
        "loop_state": LoopState(LoopTracker(settings.loops)),
        "periods": [],
        "bound": bound(request, price, None, 0),
        "counted": True,
    }
    return PreparedCall(settings=settings, request=request, **defaults | fields)
