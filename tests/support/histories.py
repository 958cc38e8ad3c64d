"""Conversations that the provider holds: stored responses, interactions and Anthropic's threads."""

from dataclasses import dataclass

from .apis import INTERACTIONS, MESSAGES, RESPONSES
from .apis.base import require
from .apis.messages import THREADS_BETA

FIXED_IN_A_THREAD = ("model", "tool_choice", "thinking", "output_config")


@dataclass
class Thread:
    items: list
    inherited: dict
    settings: list
    continued: bool = False


def _settings(request):
    betas = {name.strip() for name in request.headers.get("anthropic-beta", "").split(",")}
    return [betas, *map(request.json.get, FIXED_IN_A_THREAD)]


class Histories:
    def __init__(self):
        self.threads = {}  # by the id of their last reply; clear it to make them expire
        self._chains = {}
        self._items = {}  # every Responses item written, with the id of the one after it

    def recall(self, request):
        """Give a request the history that it refers to. Raises Invalid if it may not have it."""
        if request.api is MESSAGES and request.json.get("thread"):
            self._recall_thread(request)
        elif request.api in (RESPONSES, INTERACTIONS):
            request.stored = self.earlier_items(request.api, request.json)
            if request.api is RESPONSES:
                self._check_items(RESPONSES.items(request.json))

    def earlier_items(self, api, body):
        previous = body.get(api.previous_key)
        require(not previous or previous in self._chains, "previous response not found")
        return self._chains.get(previous, [])

    def store(self, request, response):
        if request.api is RESPONSES:
            output = response["output"]
            self._chains[response["id"]] = request.items + output
            following = [item["id"] for item in output[1:]] + [None]
            self._items |= {
                i["id"]: (i, after) for i, after in zip(output, following, strict=False)
            }
        elif request.api is INTERACTIONS:
            self._chains[response["id"]] = request.items + response["steps"]
        elif request.api is MESSAGES and (thread := request.json.get("thread")):
            if previous := thread.get("previous_message_id"):
                self.threads[previous].continued = True
            items = [*request.items, {"role": "assistant", "content": response["content"]}]
            inherited = {k: v for k, v in request.body.items() if k in ("system", "tools")}
            self.threads[response["id"]] = Thread(items, inherited, _settings(request))

    def _check_items(self, items):
        for position, item in enumerate(items):
            stored, its_next = self._items.get(item.get("id"), (None, None))
            if item.get("type") == "item_reference":
                require(stored, f"Item with id '{item['id']}' not found.", 404)
            if stored and stored["type"] == "reasoning" and its_next:
                given = [each.get("id") for each in items[position + 1 : position + 2]]
                problem = f"Item '{item['id']}' was provided without its required following item."
                require(given == [its_next], problem)

    def _recall_thread(self, request):
        betas = request.headers.get("anthropic-beta", "")
        require(THREADS_BETA in betas, "thread: Extra inputs are not permitted")
        if not (previous := request.json["thread"].get("previous_message_id")):
            return
        problem = "system and tools cannot be given when a thread is continued"
        require(not request.json.keys() & {"system", "tools"}, problem)
        thread = self.threads.get(previous)
        require(thread, "The thread was not found.", 404, error_code="thread_not_found")
        problem = "This message has already been continued."
        require(not thread.continued, problem, error_code="thread_already_continued")
        problem = f"{', '.join(FIXED_IN_A_THREAD)} and betas may not change within a thread."
        same = thread.settings == _settings(request)
        require(same, problem, error_code="thread_fingerprint_mismatch")
        request.stored, request.inherited = thread.items, thread.inherited
