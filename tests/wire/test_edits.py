"""Each edit is one that the provider accepts, and is not made where it would be refused."""

import pytest
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter

from loopguard.wire import clients, notes
from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.apis.gemini import GEMINI
from loopguard.wire.apis.openai_responses import RESPONSES
from loopguard.wire.response import ToolCall
from loopguard.wire.rewriter import PlainRewriter, StreamRewriter

from .calls import NOTE, USER, edited, metered, noted, read

CHAT_PATH, GEMINI_PATH = "/v1/chat/completions", "/v1beta/models/gemini-3-pro:generateContent"
FUNCTION = {"type": "function", "function": {"name": "f"}}
USE = {"type": "tool_use", "id": "toolu_1", "name": "bash", "input": {}}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1"}]}
CONTENTS = [{"role": "user", "parts": [{"text": "Hi."}]}]


def chat(model="m", **fields):
    return read(CHAT_PATH, {"model": model, "messages": [USER], **fields})


def messages(history=(USER,), **fields):
    return read("/v1/messages", {"model": "m", "max_tokens": 9000, "messages": history, **fields})


def responses(history=(USER,), **fields):
    return read("/v1/responses", {"model": "m", "input": history, **fields})


@pytest.mark.parametrize("given", [0, -1])
@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
def test_an_output_limit_of_zero_or_less_is_no_limit(field, given):
    request = chat(**{field: given})
    assert request.options.limit is None
    assert edited(request, "set_limit", 500, "openai")[field] == 500
    assert responses(max_output_tokens=given).options.limit is None


@pytest.mark.parametrize(
    ("path", "headers"),
    [("/backend-api/codex/responses", {}), ("/responses", {"chatgpt-account-id": "a"})],
)
def test_a_chatgpt_login_takes_no_limit_and_can_still_give_a_final_answer(path, headers):
    request = read(path, {"model": "m", "input": [USER]}, headers)
    assert (request.limitable, request.countable, request.can_disable_tools) == (False, False, True)
    assert responses().limitable


@pytest.mark.parametrize(
    ("blocks", "has_place"),
    [
        ([SEARCH, USE], False),
        ([USE | {"caller": {"type": "code_execution_20260120", "tool_id": "srvtoolu_0"}}], False),
        ([SEARCH, {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1"}, USE], True),
        ([USE | {"caller": {"type": "direct"}}], True),
    ],
)
def test_no_note_goes_beside_an_unfinished_server_tool_call(blocks, has_place):
    request = messages([USER, {"role": "assistant", "content": blocks}, RESULT])
    assert (noted(request, NOTE) is not None) is has_place
    assert notes.had_no_place(request, 3) is not has_place


def test_a_denial_drops_the_unanswered_server_tool_call_too():
    reply = {"content": [SEARCH, USE], "stop_reason": "tool_use"}
    MESSAGES.drop_calls(reply)
    assert reply == {"content": [], "stop_reason": "end_turn"}


@pytest.mark.parametrize(
    ("provider", "model", "asks_usage", "field"),
    [
        ("azure", "Mistral-Large-2411", False, "max_tokens"),
        ("", "codestral-latest", False, "max_tokens"),
        ("mistral", "any", False, "max_tokens"),
        ("azure", "my-deployment", True, "max_completion_tokens"),
        ("", "mistralai/Mistral-7B-Instruct-v0.3", True, "max_tokens"),
        ("vllm", "mistral-small", True, "max_tokens"),
        ("", "gpt-5.4", True, "max_completion_tokens"),
        ("openai-regional", "any", True, "max_completion_tokens"),
    ],
)
def test_mistrals_rules_follow_its_models_to_other_hosts(provider, model, asks_usage, field):
    request = chat(model, stream=True)
    assert ("stream_options" in edited(request, "ask_usage", provider)) is asks_usage
    assert edited(request, "set_limit", 50, provider).keys() == {
        "model",
        "messages",
        "stream",
        field,
    }


def test_a_model_that_needs_alternating_roles_gets_the_note_in_the_users_message():
    assert noted(chat("google/gemma-3-27b-it"), NOTE)["messages"] == [
        {"role": "user", "content": f"Hi.\n\n{NOTE}"}
    ]
    assert noted(chat("gpt-5.4"), NOTE)["messages"] == [USER, {"role": "user", "content": NOTE}]


def test_gemini_is_told_to_call_no_function_only_if_it_has_one():
    search, function = {"googleSearch": {}}, {"functionDeclarations": [{"name": "f"}]}
    request = read(GEMINI_PATH, {"contents": CONTENTS, "tools": [search]})
    assert "toolConfig" not in edited(request, "disable_tools")
    assert request.offer.hosted_without_tools
    request = read(GEMINI_PATH, {"contents": CONTENTS, "tools": [search, function]})
    assert edited(request, "disable_tools")["toolConfig"]["functionCallingConfig"]["mode"] == "NONE"


def test_a_thinking_budget_on_the_chat_route_is_seen_and_lowered():
    request = chat(max_tokens=32000, thinking={"type": "enabled", "budget_tokens": 16000})
    assert request.options.thinking == 16000
    body = edited(request, "set_thinking", 2000)
    assert (
        body["thinking"] == {"type": "enabled", "budget_tokens": 2000} and "reasoning" not in body
    )


KINDS = [
    "function",
    "custom_tool",
    "shell",
    "local_shell",
    "apply_patch",
    "computer",
    "tool_search",
]


def test_a_denied_call_gets_a_result_in_the_shape_of_its_kind():
    items = TypeAdapter(ResponseInputItemParam)
    for kind in KINDS:
        call = ToolCall("call_1", "f", "{}", f"{kind}_call")
        sent = edited(responses([], previous_response_id="r"), "answer_calls", [call], NOTE)[
            "input"
        ]
        for item in sent:
            valid = items.validate_python(item)
            assert valid["type"] == item["type"]
            if kind == "shell":
                list(valid["output"])  # its parts are validated as they are read
        assert NOTE in str(sent) and RESPONSES.entry(sent[0]).results[0].id == "call_1"


def test_a_denied_call_takes_its_reasoning_along_and_our_ids_never_reach_the_provider():
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    reply = {"output": [reasoning, {"type": "function_call", "call_id": "c", "name": "f"}]}
    RESPONSES.drop_calls(reply)
    RESPONSES.add_line(reply, NOTE)
    (ours,) = reply["output"]
    # In a stream the reasoning has gone out already, so it comes back.
    sent = noted(responses([USER, reasoning, ours, USER]))["input"]
    assert sent == [USER, {name: value for name, value in ours.items() if name != "id"}, USER]
    references = [{"type": "item_reference", "id": each["id"]} for each in (reasoning, ours)]
    assert noted(responses([USER, *references, USER]))["input"] == [USER, USER]


@pytest.mark.parametrize(
    "request_",
    [
        responses([USER, {"type": "compaction_trigger"}]),
        messages(compaction={"type": "summarize"}),
        messages(resumption={"type": "enabled", "token": "t"}),
        messages(fallback_credit_token="t"),
        read(GEMINI_PATH, {"contents": CONTENTS, "continuationToken": "dA=="}),
    ],
    ids=["trigger", "compaction", "resumption", "credit", "continuation"],
)
def test_a_compaction_or_the_rest_of_a_reply_is_a_side_call_and_gets_no_note(request_):
    assert clients.identify({}, request_).side and noted(request_, NOTE) is None


def test_a_request_that_must_match_an_earlier_one_is_not_edited():
    request = messages(resumption={"type": "enabled", "token": "t"})
    assert not (request.limitable or request.can_disable_tools)
    assert messages(resumption={"type": "enabled"}).limitable


def test_no_line_goes_between_the_hops_of_a_gemini_reply():
    hop = {"candidates": [{"content": {"parts": [{"text": "a"}]}, "finishReason": "CONTINUATION"}]}
    frame = GEMINI.framing.frame(hop)
    plain, stream = PlainRewriter(GEMINI), StreamRewriter(GEMINI, GEMINI.framing, hold=True)
    assert plain.feed(frame[6:-2]) + plain.finish(NOTE) == frame[6:-2]
    assert stream.feed(frame) + stream.finish(NOTE) == frame


@pytest.mark.parametrize(
    ("model", "effort", "limitable"),
    [
        ("arn:aws:bedrock:us-east-1:1:prompt/ABC", None, False),
        ("us.amazon.nova-2-lite-v1:0", "high", False),
        ("us.amazon.nova-2-lite-v1:0", "medium", True),
    ],
)
def test_a_managed_prompt_and_nova_at_high_effort_take_no_limit(model, effort, limitable):
    own = {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": effort}}
    request = read(f"/model/{model}/converse", {"additionalModelRequestFields": own})
    assert request.limitable is limitable


def test_every_fallback_is_reported_and_lowered_with_its_thinking():
    thinking = {"type": "enabled", "budget_tokens": 30000}
    entries = [
        {"model": "a", "max_tokens": 64000, "thinking": thinking},
        {"model": "b", "speed": None},
    ]
    request = messages(fallbacks=entries, speed="fast")
    assert request.options.fallbacks == (("a", 64000, "fast"), ("b", None, ""))
    body = edited(request, "set_limit", 10000, "")
    assert (body["max_tokens"], body["fallbacks"][0]["max_tokens"]) == (9000, 10000)
    assert body["fallbacks"][0]["thinking"]["budget_tokens"] < 10000
    assert messages(fallbacks="default").options.unbounded == "fallback models"


@pytest.mark.parametrize(
    ("provider", "model", "both"),
    [
        ("deepseek", "m", True),
        ("ollama", "m", True),
        ("", "deepseek-chat", True),
        ("openai", "m", False),
    ],
)
def test_a_host_that_ignores_the_newer_limit_gets_the_older_too(provider, model, both):
    request = chat(model, max_completion_tokens=900)
    assert edited(request, "set_limit", 50, provider).get("max_tokens") == (50 if both else None)
    assert edited(request, "enforce_limit", provider).get("max_tokens") == (900 if both else None)


def gemini_format(given):
    return read(GEMINI_PATH, {"contents": CONTENTS, "generationConfig": {"responseFormat": given}})


def test_every_way_to_ask_for_json_keeps_our_line_out():
    schema = {"type": "json_schema", "schema": {}}
    asking = [
        gemini_format({"text": {"mimeType": "application/json"}}),
        gemini_format([{"text": {"mime_type": "APPLICATION_JSON"}}]),
        messages(output_format=schema),
        responses([{"type": "configuration_update", "text": {"format": schema}}, USER]),
    ]
    assert [request.options.structured for request in asking] == [True] * 4
    assert not gemini_format({"text": {"mimeType": "TEXT_PLAIN"}}).options.structured


def test_tools_that_are_added_in_the_history_count_as_tools():
    tool = {"type": "tool_definition", "definition": {"name": "f", "input_schema": {}}}
    added = {"role": "system", "content": [{"type": "tool_addition", "tool": tool}]}
    assert messages([USER, added]).has_tools
    for change in ("add", "replace"):
        tools = {change: [{"definition": {"type": "function", "name": "f"}}]}
        assert responses([{"type": "configuration_update", "tools": tools}, USER]).has_tools
    assert not responses([{"type": "configuration_update", "reasoning": {}}, USER]).has_tools


def test_ollama_ignores_tool_choice_so_its_tools_are_emptied():
    request = chat(tools=[FUNCTION], tool_choice="required")
    body = edited(request, "disable_tools", "ollama")
    assert body["tools"] == [] and "tool_choice" not in body
    assert edited(request, "disable_tools", "vllm")["tools"] == [FUNCTION]


def test_a_call_that_the_provider_runs_is_not_the_agents():
    container = {"type": "container_reference", "container_id": "c"}
    output = [
        {"type": "clock_call", "id": "a", "call_id": "1"},
        {"type": "shell_call", "call_id": "2", "action": {}, "environment": container},
        {"type": "shell_call", "call_id": "3", "action": {}, "environment": {"type": "local"}},
    ]
    assert [call.id for call in metered(RESPONSES, {"output": output}).calls] == ["3"]


def test_a_responses_keep_alive_repeats_the_last_sequence_number():
    rewriter = StreamRewriter(RESPONSES, RESPONSES.framing)
    rewriter.feed(RESPONSES.framing.frame({"type": "response.created", "sequence_number": 7}))
    assert RESPONSES.framing.event(rewriter.keep_alive())["sequence_number"] == 7
