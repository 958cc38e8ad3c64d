"""Valid requests and replies of every API, as the tests' agent and provider write them."""

import json
from typing import Any, NamedTuple

from loopguard.wire import routes
from loopguard.wire.apis.base import Api
from tests.support import GREP, Agent, Call, Reply, Usage
from tests.support.apis import APIS, CODE_ASSIST, INTERACTIONS, MORE_APIS
from tests.support.model import Model
from tests.support.received import Received

USAGE = Usage(input=1200, output=34)
REPLIES = [
    Reply("Café ☕\n\ndata: [DONE]", usage=USAGE),
    Reply("Let me look.", [GREP, Call("bash", {"usage": {"input_tokens": 1}})], usage=USAGE),
    Reply(calls=[GREP], usage=USAGE),
]


class Exchange(NamedTuple):
    agent: Agent
    api: Api
    path: str
    said: Reply
    content_type: str
    chunks: list[bytes]


def _exchange(spoken: Any, stream: bool, said: Reply) -> Exchange:
    agent = Agent(None, spoken, stream=stream).did(GREP).did(GREP)
    path, body = spoken.path(agent.model, stream), json.dumps(agent.body()).encode()
    model = Model()
    model.queue.append(said)
    reply = model.answer(Received("POST", path, {}, body))
    route = routes.classify("POST", path.partition("?")[0], body)
    assert reply.status == 200 and route.api is not None
    return Exchange(agent, route.api, route.path, said, reply.content_type, reply.chunks)


EXCHANGES = [
    _exchange(api, stream, said)
    for api in dict.fromkeys((*APIS, *MORE_APIS, INTERACTIONS, CODE_ASSIST))
    for stream in (False, True)
    for said in REPLIES
]
_INPUT = {"model": "test-model", "input": ["Hello"], "prompt": "Hello", "inputText": "Hello"}
_OTHER_PATHS = """/v1/completions /v1/embeddings /v1/responses/compact /v1/responses/input_tokens
/v1/messages/count_tokens /v1beta/models/m:countTokens /v1beta/models/m:embedContent /api/generate
/api/embed /model/m/count-tokens /model/amazon.titan-embed-text-v2/invoke
/v1/publishers/google/models/text-embedding-005:predict /v1/images/generations
/v1internal:countTokens /backend-api/codex/responses"""
REQUESTS = [
    *((e.path, e.agent.body()) for e in EXCHANGES[:: len(REPLIES)]),
    *((path, EXCHANGES[0].agent.body() | _INPUT) for path in _OTHER_PATHS.split()),
]
