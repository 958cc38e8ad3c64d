"""Plays an agent in any of the APIs."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from .apis import KEY, MESSAGES
from .apis.messages import THREADS_BETA
from .codecs import COMPRESS, decompress
from .script import MODEL, new_id

NO_MATCHES = "No matches found"
NOT_COUNTED = ("max_tokens", "max_output_tokens", "stream")  # which a token count refuses


def fresh_result(call):
    """A result that teaches something whenever the call is new."""
    return f"Output of {json.dumps(call.args)}"


def at_once(jobs):
    """Run each function in a thread of its own, and return the results in order."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: job(), jobs))


def deep_copy(value):
    """Ten times as quick as `copy.deepcopy`, and a history is copied for every call."""
    return pickle.loads(pickle.dumps(value))


class Answer:
    """What the agent got back. `raw` is the body as it crossed the wire."""

    def __init__(self, api, response, raw):
        self.api, self.status, self.headers = api, response.status_code, response.headers
        self.raw = raw
        self.content = decompress(raw, self.headers.get("content-encoding"))
        self.session = self.headers.get("x-loopguard-session")
        self.action = self.headers.get("x-loopguard-action")
        self.reason = self.headers.get("x-loopguard-reason")
        self.text, self.calls, self.items = "", [], []

    def __repr__(self):
        return f"<{self.status} {self.action} {self.reason} {self.text or self.content[:400]!r}>"

    @property
    def json(self):
        return json.loads(self.content)

    @property
    def error(self):
        return self.api.error_message(self.json)


class Agent:
    """One conversation through `server`, which is anything with a `url` and an `http` client.

    It names a fresh session in our header, unless `session` is given or is None. `prefix` goes
    before the API's path, and `extra` is merged into every body. A `chained` agent leaves its
    history with the provider: by previous_response_id, previous_interaction_id or a thread.
    `caps`, such as "max_usd=1", are asked for in our header.
    """

    def __init__(
        self,
        server,
        api,
        prompt="Find the needle.",
        *,
        session="",
        stream=False,
        model=MODEL,
        system="You are a coding agent.",
        tools=True,
        limit=1000,
        key=KEY,
        prefix="",
        headers=None,
        caps=None,
        extra=None,
        encoding=None,
        chained=False,
    ):
        self.server, self.api, self.stream, self.model = server, api, stream, model
        self.system, self.tools, self.limit, self.prefix = system, tools, limit, prefix
        self.session = new_id("test-") if session == "" else session
        self.headers = {"content-type": "application/json", **api.headers(key), **(headers or {})}
        if caps:
            self.headers["x-loopguard-caps"] = caps
        self.extra, self.encoding, self.chained = extra or {}, encoding, chained
        if chained and api is MESSAGES:
            self.headers["anthropic-beta"] = THREADS_BETA
            self.extra = self.extra | api.chain_fields(None)
        self.history = [api.user(prompt)]
        self.sent = []  # every body, as it crossed the wire

    def body(self):
        parts = self.model, self.system, self.history, self.tools, self.limit, self.stream
        body = self.api.request(*parts) | self.extra
        if "previous_message_id" in body.get("thread", {}):
            body = {key: value for key, value in body.items() if key not in ("system", "tools")}
        return deep_copy(body)

    def open(self, body=None, path=None):
        """Post `body` (a dict or bytes; by default the history). Use it in a `with`."""
        if body is None:
            body = self.body()
            if path and path.endswith(("/count_tokens", "/input_tokens")):
                body = {key: value for key, value in body.items() if key not in NOT_COUNTED}
        # Odd spacing, so that a proxy which decodes and encodes again is found out.
        raw = (
            body if isinstance(body, bytes) else json.dumps(body, separators=(" ,", ": ")).encode()
        )
        headers = dict(self.headers)
        if self.session:
            headers["x-loopguard-session"] = self.session
        if self.encoding:
            raw, headers["content-encoding"] = COMPRESS[self.encoding](raw), self.encoding
        self.sent.append(raw)
        url = self.server.url + self.prefix + (path or self.api.path(self.model, self.stream))
        return self.server.http.stream("POST", url, content=raw, headers=headers)

    def post(self, body=None, path=None):
        """Send a request, and neither parse the reply nor remember it."""
        with self.open(body, path) as response:
            return Answer(self.api, response, b"".join(response.iter_raw()))

    def ask(self, body=None):
        """Make one model call, and add its reply to the history."""
        answer = self.post(body)
        if answer.status == 200:
            answer.text, answer.calls, answer.items = self.api.read(answer.content, self.stream)
            self.history += answer.items
            if self.chained:
                reply_id = self.api.reply_id(answer.content, self.stream)
                self.history, self.extra = [], self.extra | self.api.chain_fields(reply_id)
        return answer

    def step(self, result=NO_MATCHES):
        """Ask, then run the tools. `result` is their output, or a function of the call."""
        answer = self.ask()
        if answer.calls:
            pairs = [(call, result(call) if callable(result) else result) for call in answer.calls]
            self.history += self.api.results(pairs)
        return answer

    def run(self, result=NO_MATCHES, turns=30, until=None):
        """Step until a reply has no tool call or has the action `until`, or turns run out."""
        answers = []
        while len(answers) < turns:
            answers.append(answer := self.step(result))
            if not answer.calls or (until and answer.action == until):
                break
        return answers

    def say(self, text):
        self.history.append(self.api.user(text))
        return self

    def did(self, call, result=NO_MATCHES):
        """Put a step in the history that never went through the proxy."""
        call = replace(call, id=call.id or new_id("call_"))
        self.history += self.api.assistant("", [call]) + self.api.results([(call, result)])
        return self

    def fork(self, **changes):
        """A copy with its own history, and these attributes changed."""
        twin = copy.copy(self)
        twin.history, twin.headers, twin.sent = deep_copy(self.history), dict(self.headers), []
        vars(twin).update(changes)
        return twin
