"""What OpenAI's routes, and the hosts that copy them, have in common."""

import re
from decimal import Decimal
from typing import Any

from loopguard.wire.apis.base import Api, Entry, Options, RouteKind, RouteRule
from loopguard.wire.body import Body, Json, as_text, count, number, obj, objects, string
from loopguard.wire.response import ResponseSummary, Usage

IMAGE_MODEL = "gpt-image-2.6-sunburst"  # draws when a request names no model
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
# All that many hosts report, such as most servers for open models.
_TOTALS = {"prompt_tokens", "completion_tokens", "input_tokens", "output_tokens", "total_tokens"}
_INPUT_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
_CACHED = ("num_cached_tokens", "prompt_cache_hit_tokens", "cached_tokens")


def content_texts(content: Any, entry: Entry) -> list[str]:
    """Return the texts of a message or result, and record its media on `entry`."""
    if not isinstance(content, list):
        return [as_text(content)] if content else []
    texts = []
    for part in objects(content):
        kind = string(part.get("type"))
        if kind in _TEXT_PARTS:
            texts.append(string(part.get("text") or part.get("refusal")))
        elif any(word in kind for word in ("image", "audio", "file", "video", "document")):
            inner = obj(part.get(kind)) or part
            data = string(inner.get("data") or inner.get("file_data"))
            source = data or string(inner.get("url") or part.get(kind) or part.get("image_url"))
            inline = source.startswith("data:") or (bool(data) and "://" not in data[:10])
            detail = string(inner.get("detail") or part.get("detail"))
            source, image = source or as_text(part), "image" in kind
            texts.append(entry.add_media(source, inline=inline, image=image, detail=detail))
    return texts


def read_usage(usage: Json, summary: ResponseSummary) -> None:
    """Read the usage object of Chat Completions, Responses or embeddings."""
    prompt = number(usage.get("prompt_tokens", usage.get("input_tokens")))
    output = count(usage.get("completion_tokens", usage.get("output_tokens")))
    if (total := number(usage.get("total_tokens"))) is not None:
        prompt = max(total - output, 0) if prompt is None else prompt
        # Gemini's compatible route and xAI count thinking only in the total.
        output = max(output, total - prompt)
    if prompt is None:
        return
    summary.usage, summary.final = Usage(prompt, output), True
    summary.reported_usd = None
    if not usage.keys() <= _TOTALS:
        _read_details(usage, summary.usage)
        summary.reported_usd = _reported_cost(usage)


def _read_details(given: Json, usage: Usage) -> None:
    inputs = obj(next(filter(None, map(given.get, _INPUT_DETAILS)), None))
    cached = inputs.get("cached_tokens") or next(filter(None, map(given.get, _CACHED)), None)
    usage.cache_read = count(cached)
    usage.cache_write = count(inputs.get("cache_write_tokens"))
    if lifetimes := inputs.get("cache_write_tokens_details"):
        usage.cache_write_12h = count(obj(lifetimes).get("ttl_12h_tokens"))
    usage.input_audio = count(inputs.get("audio_tokens"))
    usage.input_image = count(inputs.get("image_tokens"))
    outputs = obj(given.get("completion_tokens_details") or given.get("output_tokens_details"))
    usage.reasoning = count(outputs.get("reasoning_tokens"))
    usage.output_audio = count(outputs.get("audio_tokens"))
    usage.output_image = count(outputs.get("image_tokens"))
    if tools := given.get("server_tool_use_details"):
        usage.web_searches = count(obj(tools).get("web_search_requests"))


def _dollars(value: Any) -> Decimal | None:
    return Decimal(str(value)) if type(value) in (int, float) and 0 <= value < 1e6 else None


def _reported_cost(usage: Json) -> Decimal | None:
    if (ticks := usage.get("cost_in_usd_ticks")) and type(ticks) is int:  # xAI
        return _dollars(ticks / 10**10) if abs(ticks) < 10**16 else None
    cost = usage.get("cost")
    if isinstance(cost, dict):  # Perplexity
        return _dollars(cost.get("total_cost"))
    charged = _dollars(cost)
    if charged is not None and usage.get("is_byok"):
        # OpenRouter's figure is then only its fee: the rest is billed to the user's own key.
        upstream = _dollars(obj(usage.get("cost_details")).get("upstream_inference_cost"))
        return None if upstream is None else charged + upstream
    return charged


def read_identity(reply: Json, summary: ResponseSummary) -> None:
    summary.model = string(reply.get("model")) or summary.model
    summary.id = string(reply.get("id")) or summary.id
    summary.tier = string(reply.get("service_tier")) or summary.tier


def svg_fees(holders: list[Json]) -> list[Usage]:
    """Return the usage of the models that wrote SVG pictures, which is billed apart."""
    return [
        Usage(count(u.get("input_tokens")), count(u.get("output_tokens")), model=string(u["model"]))
        for holder in holders
        if "model" in (u := obj(holder.get("svg_usage")))
    ]


class OpenAi(Api):
    """Errors and usage as every OpenAI-style route has them."""

    usage_pattern = re.compile(rb'"usage"\s*:\s*\{')

    def options(self, body: Body, path: str) -> Options:
        return Options(model_of(body, path))

    def read(self, reply: Json, summary: ResponseSummary) -> None:
        read_identity(reply, summary)
        read_usage(obj(reply.get("usage")), summary)

    def error(self, status: int, code: str, message: str) -> Json:
        kind = "server_error" if status >= 500 else code
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}


class Embeddings(OpenAi):
    name = "embeddings"


def model_of(body: Body, path: str) -> str:
    """Return the model asked for. On a deployment's path, Azure ignores the one in the body."""
    return path.partition("/deployments/")[2].partition("/")[0] or string(body.get("model"))


ROUTES = (RouteRule(r"/embeddings$", RouteKind.MODEL, Embeddings()),)
