"""What is held for a request, and what it is expected to cost."""

import math

import pytest

from loopguard.spend.bound import EarlierTurn, bound
from loopguard.spend.media_tokens import picture_tokens
from loopguard.units import NANO
from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.apis.gemini import GEMINI
from loopguard.wire.apis.openai_chat import CHAT
from loopguard.wire.apis.openai_media import IMAGES, TRANSCRIPTION
from loopguard.wire.apis.openai_responses import RESPONSES
from loopguard.wire.media import Attachment, Media, measure
from loopguard.wire.parser import RequestParser
from loopguard.wire.response import Usage
from tests.spend.samples import b64, catalog, hold, noise, parse, pdf, png, wav

OPUS = "claude-opus-5-5"


def bound_of(request, earlier=None, provider=""):
    return bound(request, catalog().for_request(provider, request.options, 0), earlier, 50_000)


def user(content):
    return {"role": "user", "content": content}


def to_claude(*messages, **fields):
    return parse(MESSAGES, model=OPUS, max_tokens=1_000, messages=messages, **fields)


def block(kind, data):
    return {"type": kind, "source": {"type": "base64", "media_type": "x", "data": b64(data)}}


def picture_part(url):
    return {"type": "image_url", "image_url": {"url": url}}


def after(request, usage, age=10, exact=True, first=False):
    keys = request.piece_keys()
    return EarlierTurn(
        usage.input + usage.output, len(request.items), keys, exact, usage, age, first
    )


@pytest.mark.parametrize(
    ("model", "width", "height", "detail", "tokens"),
    [
        ("claude-sonnet-4-5", 1_000, 1_000, "", 1_296),
        ("claude-sonnet-4-5", 4_000, 3_000, "", 1_640),
        ("us.anthropic.claude-opus-4-7", 4_000, 3_000, "", 4_784),
        ("claude-opus-5-6", 0, 0, "", 4_784),
        ("gpt-4o", 1_024, 1_024, "", 765),
        ("gpt-4o", 2_048, 4_096, "high", 1_105),
        ("gpt-4o", 4_096, 8_192, "low", 85),
        ("gpt-4o", 1, 60_000, "", 765),
        ("gpt-4o-mini", 2_048, 768, "", 48_169),
        ("gpt-4o-mini", 0, 0, "", 48_169),
        ("gpt-4.1-mini", 1_024, 1_024, "", 1_659),
        ("gpt-5.5", 4_000, 3_000, "high", 3_000),
        ("gpt-5.5", 4_000, 3_000, "auto", 14_100),
        ("gpt-6-sol", 0, 0, "original", 36_000),
        ("gemini-3.5-flash", 4_000, 3_000, "", 1_120),
        ("gemini-3.5-flash", 10, 10, "MEDIA_RESOLUTION_ULTRA_HIGH", 2_240),
        ("gemini-3.5-flash", 4_000, 3_000, "low", 280),
        ("gemini-2.5-flash", 300, 300, "", 258),
        ("pixtral-large", 1_024, 1_024, "", 4_096),
    ],
)
def test_a_picture_costs_what_its_providers_formula_says(model, width, height, detail, tokens):
    assert picture_tokens(model, Media("image", 1, width, height, detail)) == tokens


@pytest.mark.parametrize(
    ("source", "image", "measured"),
    [
        (b64(png(640, 480)), True, {"kind": "image", "width": 640, "height": 480}),
        ("data:image/png;base64," + b64(png(9, 7, 10**6)), True, {"width": 9, "height": 7}),
        (b64(png(9, 7, 99)).replace("/", "_").replace("+", "-").rstrip("="), True, {"width": 9}),
        ("not base64 é", True, {"kind": "image", "width": 0}),
        (b64(pdf(4)), False, {"kind": "pdf", "pages": 4}),
        (b64(b"%PDF-1.7\n" + noise(5_000)), False, {"kind": "pdf", "pages": 0}),
        (b64(wav(3)), False, {"kind": "audio", "seconds": 3}),
        (b64(b"ID3" + noise(500)), False, {"kind": "audio", "seconds": 0}),
        (b64(b"a,b\n1,2\n"), False, {"kind": "text"}),
        ("A plain document.", False, {"kind": "text"}),
        (b64(b"PK\3\4\0" + noise(500)), False, {"kind": "other"}),
    ],
    ids=lambda value: "" if isinstance(value, str | bool) else str(value),
)
def test_a_file_is_measured_by_its_content(source, image, measured):
    media = measure(Attachment(source, image))
    assert media._asdict().items() >= {**measured, "size": len(source)}.items()


def test_a_small_file_with_many_pixels_is_held_by_its_pixels():
    part = picture_part("data:image/png;base64," + b64(png(2_048, 768)))
    held = bound_of(parse(CHAT, model="gpt-4o-mini", messages=[user([part])]))
    assert 48_179 <= held.max_input < 50_000
    assert not held.unbounded


def test_each_picture_by_url_is_held_at_the_most_for_one():
    parts = [picture_part(f"http://127.0.0.1/{n}.png") for n in range(3)]
    held = bound_of(parse(CHAT, model="gpt-4o-mini", messages=[user(parts)]))
    assert held.max_input >= 3 * 48_169


def test_a_pictures_bytes_are_not_tokens():
    screenshot = [block("image", png(1_000, 1_000, padding=900_000))]
    result = {"type": "tool_result", "tool_use_id": "a", "content": screenshot}
    held = bound_of(to_claude(user([result])))
    assert 1_296 <= held.expected_input < 1_500 and held.max_input < 2_500


def test_sound_is_held_by_its_length():
    part = {"type": "input_audio", "input_audio": {"data": b64(wav(20)), "format": "wav"}}
    held = bound_of(parse(CHAT, model="gpt-audio", messages=[user([part])]))
    assert 20 * 32 <= held.max_input < 2_000


@pytest.mark.parametrize("data", [pdf(4, 2_600_000), b"%PDF-" + noise(2_600_000)], ids=["4", "?"])
def test_a_large_pdf_of_few_pages_is_affordable_and_marked_until_it_is_counted(data):
    held = bound_of(to_claude(user([block("document", data)])))
    assert hold(held, 1_000)[0] < NANO // 4
    assert held.unbounded and not held.lowest().unbounded
    assert held.lowest().max_input <= 6_000
    counted = held.with_count(6_000)
    assert 6_000 <= counted.input_tokens() < 6_200 and not counted.unbounded


def test_a_small_pdf_of_many_pages_is_held_by_its_pages():
    request = to_claude(user([block("document", pdf(100))]))
    assert request.size < 30_000
    assert bound_of(request).max_input >= 100 * 4_784


def test_a_count_above_the_bound_raises_it():
    held = bound_of(to_claude(user([block("document", pdf(1))])))
    assert held.with_count(90_000).max_input >= 90_000


def test_a_file_that_an_earlier_turn_counted_is_bounded():
    opening = user([block("document", pdf(2))])
    earlier = after(to_claude(opening), Usage(40_000, 10))
    held = bound_of(to_claude(opening, {"role": "assistant", "content": "Hm."}, user("?")), earlier)
    assert 40_010 < held.max_input < 41_000 and not held.unbounded


@pytest.mark.parametrize(("model", "most"), [("whisper-1", 0.008), ("gpt-4o-transcribe", 0.2)])
def test_a_transcription_is_held_by_the_length_of_its_sound(model, most):
    form = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\n%b\r\n' % model.encode()
    form += b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'
    held = bound_of(RequestParser().read(TRANSCRIPTION, "/", form + wav(60) + b"\r\n--b--\r\n"))
    assert 0.006 <= hold(held, held.max_output)[0] / NANO < most
    assert held.likely_usage().audio_seconds == 60


def test_each_picture_to_be_made_is_held_for():
    held = bound_of(parse(IMAGES, model="gpt-image-1", prompt="A cat.", n=3))
    assert 3 * 0.25 <= hold(held, held.max_output)[0] / NANO < 1


DEFERRED = [{"name": "t", "description": "x" * 210_000, "input_schema": {}, "defer_loading": True}]
SEARCH = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}


@pytest.mark.parametrize(
    ("tools", "result", "loaded"),
    [
        (DEFERRED, {"type": "text", "text": "No."}, False),
        (DEFERRED, {"type": "tool_reference", "tool_name": "t"}, True),
        ([*DEFERRED, SEARCH], {"type": "text", "text": "No."}, True),
    ],
    ids=["unused", "referenced", "searchable"],
)
def test_deferred_tools_are_held_when_they_can_be_loaded(tools, result, loaded):
    earlier = after(to_claude(user("Go."), tools=tools), Usage(500, 10))
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "find"}]}
    answer = user([{"type": "tool_result", "tool_use_id": "a", "content": [result]}])
    held = bound_of(to_claude(user("Go."), call, answer, tools=tools), earlier)
    assert (held.max_input > 210_000) == loaded
    assert (held.with_count(600).max_input > 210_000) == (SEARCH in tools)


def test_each_fallback_model_is_held_for():
    fallbacks = [{"model": "claude-fable-5-1", "max_tokens": 64_000}]
    held = bound_of(to_claude(user("x" * 10_000), fallbacks=fallbacks))
    usd, tokens = hold(held, held.max_output)
    assert usd / NANO >= (10_000 * (4 + 10) + 1_000 * 20 + 64_000 * 50) / 10**6
    assert tokens >= 2 * 10_000 + 1_000 + 64_000


def test_groks_reasoning_is_held_as_output_beyond_the_limit():
    held = bound_of(parse(CHAT, model="grok-4-0709", max_tokens=100, messages=[user("Hi.")]))
    assert held.unbounded
    assert 10_100 * 15 <= hold(held, 100)[0] / 1_000 < 10_400 * 15


def test_geminis_search_is_held_for_even_with_tools_off():
    path = "/v1beta/models/gemini-3.5-flash:generateContent"
    held = bound_of(parse(GEMINI, path, contents=[], tools=[{"googleSearch": {}}]))
    assert hold(held, 100, tools=False) == hold(held, 100)
    assert held.input_tokens() > 50_000


def test_a_12_hour_cache_is_held_at_its_rate():
    fields = {"input": "x" * 100_000, "prompt_cache_options": {"ttl": "12h"}}
    assert bound_of(parse(RESPONSES, model="gpt-6.2-astra", **fields)).input_usd() >= 2 * NANO


def test_an_added_limit_fits_the_context_beside_the_prompt():
    request = parse(CHAT, model="gpt-4o", messages=[user("x" * 360_000)])
    assert 4_096 < bound_of(request, provider="openai").highest_limit <= 128_000 - 120_000


LARGE = user("x" * 300_000)
MARKED = {"cache_control": {"type": "ephemeral"}}
MARKED_1H = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


@pytest.mark.parametrize(
    ("api", "model", "fields", "usage", "turn", "cached"),
    [
        (MESSAGES, OPUS, MARKED, Usage(75_000, 9, cache_write=74_000), {}, 74_000),
        (MESSAGES, OPUS, MARKED, Usage(75_000, 9, cache_write=74_000), {"age": 900}, 0),
        (MESSAGES, OPUS, MARKED_1H, Usage(75_000, 9, cache_write=74_000), {"age": 900}, 74_000),
        (MESSAGES, OPUS, MARKED, Usage(75_000, 9, cache_read=70_000), {"exact": False}, 70_000),
        (MESSAGES, OPUS, {}, Usage(75_000, 9), {"first": True}, 0),
        (CHAT, "gpt-5.4", {}, Usage(75_000, 9_000), {}, 74_880),
        (CHAT, "gpt-5.4", {}, Usage(75_000, 9), {"age": math.inf}, 0),
        (CHAT, "local", {}, Usage(75_000, 9), {"first": True}, 74_880),
        (CHAT, "local", {}, Usage(75_000, 9), {}, 0),
    ],
)
def test_the_expected_input_follows_the_last_turn_and_its_cache(
    api, model, fields, usage, turn, cached
):
    earlier = after(parse(api, model=model, messages=[LARGE], **fields), usage, **turn)
    messages = [LARGE, {"role": "assistant", "content": "Done."}, user("y" * 3_000)]
    likely = bound_of(parse(api, model=model, messages=messages, **fields), earlier).likely_usage()
    assert 75_750 <= likely.input <= 76_100
    assert likely.cache_read == cached
    assert likely.cache_write == (likely.input - cached if fields else 0)


def test_an_estimated_turn_never_lowers_a_hold():
    earlier = after(to_claude(LARGE), Usage(1_000, 9), exact=False)
    request = to_claude(LARGE, {"role": "assistant", "content": "Done."}, user("Next."))
    assert bound_of(request, earlier).max_input > 300_000


@pytest.mark.parametrize("recorded", [0, 302_000], ids=["never sent", "charged its hold"])
def test_a_turn_with_no_usable_count_leaves_the_estimate_to_the_bytes(recorded):
    earlier = after(to_claude(LARGE), Usage(recorded), exact=False)
    request = to_claude(LARGE, {"role": "assistant", "content": "Done."}, user("Next."))
    assert 100_000 <= bound_of(request, earlier).expected_input < 101_000
