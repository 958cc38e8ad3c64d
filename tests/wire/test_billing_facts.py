"""What a request can cost and what a reply did cost, as the formats state it."""

import base64
import struct

import httpx
import pytest

from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.apis.base import HALF_DAY_CACHE
from loopguard.wire.apis.gemini import GEMINI
from loopguard.wire.apis.openai_media import IMAGES, TRANSCRIPTION
from loopguard.wire.apis.openai_responses import RESPONSES
from loopguard.wire.response import Usage

from .calls import USER, metered, read
from .test_edits import GEMINI_PATH, chat, messages, responses

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 2048, 768) + bytes(32)
PNG_64 = base64.b64encode(PNG).decode()


def tokens(input, output, **more):
    return {"input_tokens": input, "output_tokens": output, **more}


def anthropic(streamed, model, content, usage, **stop):
    """The summary of a reply. A stream starts with the model that was asked."""
    if not streamed:
        return metered(MESSAGES, {"model": model, "content": content, "usage": usage, **stop})
    events = [
        {"type": "message_start", "message": {"model": "asked", "usage": tokens(99, 0)}},
        *({"type": "content_block_start", "content_block": block} for block in content),
        {"type": "message_delta", "delta": stop, "usage": usage},
    ]
    return metered(MESSAGES, events)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("written", "category", "billed"),
    [(8000, "cyber", True), (0, "bio", True), (0, "cyber", False)],
)
def test_each_attempt_of_a_fallback_is_billed_at_its_own_model(streamed, written, category, billed):
    steps = [
        tokens(100_000, written, type="message", model="asked"),
        tokens(100_001, 1000, type="fallback_message", model="other"),
    ]
    block = {"type": "fallback", "to": {"model": "other"}, "trigger": {"category": category}}
    summary = anthropic(streamed, "other", [block], tokens(100_001, 1000, iterations=steps))
    assert (summary.model, summary.usage) == ("other", Usage(100_001, 1000, model="other"))
    assert summary.extra == ([Usage(100_000, written, model="asked")] if billed else [])


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("written", "category", "free"), [(0, "cyber", True), (0, "bio", False), (5, "cyber", False)]
)
def test_most_refusals_before_any_output_are_not_billed(streamed, written, category, free):
    stop = {"stop_reason": "refusal", "stop_details": {"category": category}}
    summary = anthropic(streamed, "asked", [], tokens(99, written), **stop)
    assert (summary.unbilled, summary.usage.input) == (free, 99)


def test_the_region_is_read_from_the_request_and_from_the_usage():
    assert messages(inference_geo="us").options.region == "us"
    assert anthropic(True, "m", [], tokens(1, 1, inference_geo="us")).region == "us"


def test_deferred_tools_are_measured_and_a_reference_to_one_is_seen():
    reference = {"type": "tool_reference", "tool_name": "f"}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [reference]}
    tools = [{"name": "f", "description": "x" * 5000, "defer_loading": True}, {"name": "g"}]
    request = messages([USER, {"role": "user", "content": [result]}], tools=tools)
    assert 5000 < request.offer.deferred_bytes < 5100
    assert [at for at, extras in request.extras if extras.loads_tools] == [1]


@pytest.mark.parametrize(
    ("kind", "hosted"),
    [
        ("tool_search_tool_bm25_20251119", True),
        ("web_search_20260318", True),
        ("browser_toolset_20260801", False),
        ("wait_20261101", False),
    ],
)
def test_a_tool_is_a_server_tool_only_if_the_provider_runs_it(kind, hosted):
    offer = messages(tools=[{"type": kind}]).offer
    assert (offer.hosted, offer.searches_tools) == (hosted, "tool_search" in kind)


def test_server_side_agents_have_no_bound():
    assert responses(multi_agent={"enabled": True}).options.unbounded == "server-side agents"
    assert not responses(multi_agent={"enabled": False}).options.unbounded


def test_a_picture_is_reported_with_its_pixels_and_its_detail():
    url = f"data:image/png;base64,{PNG_64}"
    in_chat = {"type": "image_url", "image_url": {"url": url, "detail": "high"}}
    in_responses = {"type": "input_image", "image_url": url, "detail": "high"}
    in_gemini = {
        "inlineData": {"mimeType": "image/png", "data": PNG_64},
        "mediaResolution": {"level": "MEDIA_RESOLUTION_HIGH"},
    }
    for request in (
        chat(messages=[{"role": "user", "content": [in_chat]}]),
        responses([{"role": "user", "content": [in_responses]}]),
        read(GEMINI_PATH, {"contents": [{"parts": [in_gemini]}]}),
    ):
        (picture,) = request.extras[0][1].attachments
        assert (picture.width, picture.height, picture.detail) == (2048, 768, "high")


def test_a_twelve_hour_cache_is_seen_in_the_request_and_in_the_usage():
    request = responses(prompt_cache_options={"ttl": "12h"})
    assert [piece.caching for piece in request.pieces] == [HALF_DAY_CACHE]
    part = {"type": "input_text", "text": "a", "prompt_cache_breakpoint": {"ttl": "12h"}}
    assert responses([{"role": "user", "content": [part]}]).extras[0][1].caching == HALF_DAY_CACHE
    details = {"cache_write_tokens": 90, "cache_write_tokens_details": {"ttl_12h_tokens": 80}}
    usage = metered(RESPONSES, {"usage": tokens(100, 1, input_tokens_details=details)}).usage
    assert (usage.cache_write, usage.cache_write_12h) == (90, 80)


def test_image_searches_and_maps_grounding_are_counted():
    grounding = {"imageSearchQueries": ["a", "b"], "groundingChunks": [{"maps": {}}]}
    reply = {
        "candidates": [{"groundingMetadata": grounding}],
        "usageMetadata": {"promptTokenCount": 1},
    }
    usage = metered(GEMINI, reply).usage
    assert (usage.web_searches, usage.image_searches, usage.maps_searches) == (0, 2, 1)


def test_pictures_are_metered_by_tokens_or_else_by_number():
    usage = tokens(50, 4000, input_tokens_details={"image_tokens": 30})
    svg = tokens(7, 900, model="gpt-5.4")
    summary = metered(
        IMAGES, {"data": [{"b64_json": "A" * 2**21}], "usage": usage, "svg_usage": svg}
    )
    assert summary.usage == Usage(50, 4000, input_image=30, output_image=4000)
    assert summary.fees == [Usage(7, 900, model="gpt-5.4")]
    streamed = metered(IMAGES, [{"type": "image_generation.completed", "usage": usage}])
    assert streamed.final and streamed.usage == summary.usage
    assert metered(IMAGES, {"data": [{"url": "a"}, {"url": "b"}]}).usage == Usage(images=2)


def test_a_transcription_is_metered_by_tokens_or_by_seconds():
    usage = tokens(70, 9, type="tokens", input_token_details={"audio_tokens": 60})
    assert metered(TRANSCRIPTION, {"usage": usage}).usage == Usage(70, 9, input_audio=60)
    for reply in ({"usage": {"type": "duration", "seconds": 8.2}}, {"duration": 8.2}):
        assert metered(TRANSCRIPTION, {"text": "Hi.", **reply}).usage == Usage(audio_seconds=9)


def test_a_multipart_form_gives_its_model_and_its_files():
    fields, files = {"model": "gpt-image-2", "n": "3"}, {"image[]": ("a.png", PNG)}
    form = httpx.Request("POST", "http://127.0.0.1/", data=fields, files=files).read()
    options = read("/v1/images/edits", form).options
    assert (options.model, options.choices) == ("gpt-image-2", 3)
    assert [(file.kind, file.width) for file in options.uploads] == [("image", 2048)]


def test_an_error_after_some_output_is_reported_and_is_no_refusal():
    text = {"type": "content_block_delta", "delta": {"text": "Hi"}}
    failure = {"type": "error", "error": {"type": "overloaded_error"}}
    summary = metered(MESSAGES, [text, failure], decodes_all=True)
    assert (summary.error, summary.refused) == ('{"type":"overloaded_error"}', False)
