"""A fuzzer's bytes, read as choices. Random bytes alone would seldom get past a JSON decoder."""

import copy
import json
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

JUNK = [
    *(None, True, False, 0, -1, 1.5, 10**12, 10**400, 1e308, "", "x", "12", "\ud83d", "\0", "{"),
    *([], [None], [[]], [{}], ["x"], {}, {"type": []}, {"type": "text", "text": {}}),
    *("user", "assistant", "model", "system", "tool", "text", "image", "input_image", "document"),
    *("tool_use", "tool_result", "function_call", "reasoning", "message", "ephemeral"),
    *("[LoopGuard]", "msg_loopguard1", "server_tool_use", "tool_addition", "fallback", "refusal"),
    *("fallback_message", "configuration_update", "item_reference", "thought", "model_output"),
]
KEYS = """n best_of prompt input stream stream_options max_tokens thinking budget_tokens reasoning
metadata user_id cache_control cachePoint content type role text tools tool_choice function_call
functions conversation previous_response_id background service_tier response_format options
generationConfig generation_config thinkingConfig candidateCount toolConfig inferenceConfig
additionalModelRequestFields inlineData image images source usage cost cost_in_usd_ticks iterations
prompt_tokens_details cached_tokens tool_usage status index sequence_number :headers thread
fallbacks previous_message_id resumption caller tool defer_loading id call_id signature stop_reason
trigger to stop_details responseFormat mediaResolution groundingMetadata steps agent request
response event_type previous_interaction_id grounding_tool_count svg_usage prompt_cache_options
environment output"""


class Choices:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, size: int) -> bytes:
        self._at += size
        return self._data[self._at - size : self._at]

    def below(self, limit: int) -> int:
        return int.from_bytes(self.take(1 if limit <= 256 else 2)) % limit

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def text(self, words: Sequence[str], most: int = 12) -> str:
        """Words, with some raw characters between them."""
        return "".join(
            self.pick(words) if self.below(8) else self.take(3).decode(errors="ignore")
            for _ in range(self.below(most))
            if self
        )

    def split(self, data: bytes) -> list[bytes]:
        cuts = sorted(self.below(len(data) + 1) for _ in range(self.below(12)))
        pieces = (data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True))
        return [piece for piece in pieces if piece]

    def damaged(self, data: bytes) -> bytes:
        """With a few bytes replaced, one time in four."""
        if self.below(4) < 3:
            return data
        at = self.below(len(data) + 1)
        return data[:at] + self.take(self.below(5)) + data[at + self.below(5) :]

    def mutated(self, value: T) -> T:
        """A copy of a JSON value, with some parts replaced, added or removed."""
        value = copy.deepcopy(value)
        for _ in range(self.below(6)):
            if not (places := list(_places(value))):
                break
            holder, key = self.pick(places)
            other, its_key = self.pick(places)
            new = copy.deepcopy(self.pick(JUNK) if self.below(4) else other[its_key])
            how = self.below(6)
            if how == 0:
                del holder[key]
            elif how < 3 and isinstance(holder, dict):
                inner = {self.pick(KEYS.split()): new} if how == 2 else new
                holder[self.pick(KEYS.split())] = inner
            else:
                holder[key] = new
        return value

    def json(self, value: Any) -> bytes:
        return self.damaged(json.dumps(self.mutated(value)).encode())


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
