"""How a loop that goes on is stopped, and what clears it."""

from dataclasses import replace

import pytest

from tests.support import (
    CHAT,
    GEMINI,
    GREP,
    MESSAGES,
    RESPONSES,
    Agent,
    Call,
    Raw,
    Reply,
    Usage,
    busy,
    defiant,
    fresh_result,
    new_id,
    stuck,
)
from tests.support.checks import (
    STOP_BY,
    actions,
    assert_noted_then_stopped,
    assert_rejected,
    dollars,
)
from tests.support.codecs import events


def on_stop(how):
    return f'[loops]\non_stop = "{how}"\n'


def test_by_default_the_model_gives_a_final_answer(proxy, provider, api, stream):
    provider.always(stuck)
    agent = Agent(proxy, api, stream=stream)
    answers = agent.run()
    assert_noted_then_stopped(answers)
    assert [call.tools_off for call in provider.calls] == [False] * (len(answers) - 1) + [True]
    assert provider.last.json["tools"] == agent.body()["tools"]
    assert len(provider.last.notes) > len(provider.calls[-2].notes)
    assert "I could not find it." in answers[-1].text
    assert "LoopGuard" in answers[-1].text
    assert "cut short" in answers[-1].text
    assert proxy.session(agent.session)["usd"] == dollars(provider.usd)


def test_our_line_is_in_every_copy_of_a_streamed_response(proxy, provider):
    provider.always(stuck)
    last = Agent(proxy, RESPONSES, stream=True).run()[-1]
    stream = events(last.content)
    deltas = [event["delta"] for event in stream if event["type"] == "response.output_text.delta"]
    assert "".join(deltas) == last.text
    assert stream[-1]["response"]["output"] == last.items


def test_a_model_that_calls_tools_regardless_is_cut_off(proxy, provider, api, stream):
    provider.always(defiant)
    agent = Agent(proxy, api, stream=stream)
    answers = agent.run()
    assert_noted_then_stopped(answers)
    if answers[-1].status == 200:  # the proxy may drop the tool call from the final answer
        agent.did(GREP)
    for _ in range(3):
        refusal = agent.ask()
        assert_rejected(refusal, "loop")
    assert f"loopguard resume {agent.session}" in refusal.error
    assert len(provider.calls) <= STOP_BY + 1


def test_a_final_answer_that_fails_upstream_can_be_retried(proxy, provider, api):
    failures = [Raw(b"{}", 529)]
    provider.always(lambda r: failures.pop() if r.tools_off and failures else stuck(r))
    agent = Agent(proxy, api)
    assert agent.run()[-1].status == 529
    retried = agent.ask()
    assert (retried.status, retried.action) == (200, "final_answer")
    assert provider.calls[-1].raw == provider.calls[-2].raw


def test_a_synthetic_reply_makes_no_call(shared_proxy, provider, api, stream):
    proxy = shared_proxy(config=on_stop("reply"))
    provider.always(stuck)
    agent = Agent(proxy, api, stream=stream)
    answers = agent.run()
    assert_noted_then_stopped(answers, "reply")
    assert "LoopGuard" in answers[-1].text
    assert ("event-stream" in answers[-1].headers["content-type"]) == stream
    assert len(provider.calls) == len(answers) - 1
    assert proxy.session(agent.session)["usd"] == dollars(provider.usd)
    assert_rejected(agent.did(GREP).ask(), "loop")


def test_a_stored_history_goes_on_after_a_reply_that_the_provider_never_gave(
    shared_proxy, provider, stream
):
    provider.always(stuck)
    agent = Agent(shared_proxy(config=on_stop("reply")), RESPONSES, stream=stream, chained=True)
    assert agent.run()[-1].action == "reply"
    provider.always(Reply("Found it."))
    assert agent.say("Try lib.").step().text == "Found it."
    assert "loopguard" not in provider.last.json["previous_response_id"]
    assert "its result was not kept" in provider.last.notes[-1]
    assert agent.say("Thanks.").step().status == 200


def test_that_stored_history_is_still_held_for(shared_proxy, provider):
    provider.always(lambda request: replace(stuck(request), usage=Usage(400_000, 10)))
    proxy = shared_proxy(config=on_stop("reply"))
    agent = Agent(proxy, RESPONSES, chained=True)
    assert agent.run()[-1].action == "reply"
    agent.headers["x-loopguard-caps"] = f"max_tokens={provider.tokens + 200_000}"
    provider.script(Raw(b"{}", status=404))  # it cannot count
    assert_rejected(agent.say("Try lib.").ask(), "max_tokens")


def test_functions_in_the_older_field_are_disabled_too(proxy, provider):
    agent = Agent(proxy, CHAT, tools=False, extra={"functions": [{"name": "grep"}]})
    for _ in range(8):
        agent.did(GREP)
    assert agent.ask().action == "final_answer"
    assert provider.last.json["function_call"] == "none"


def test_a_stop_can_be_a_plain_rejection(shared_proxy, provider, api, stream):
    provider.always(stuck)
    answers = Agent(shared_proxy(config=on_stop("reject")), api, stream=stream).run()
    assert_noted_then_stopped(answers, "reject")
    assert_rejected(answers[-1], "loop")
    assert "bash" in answers[-1].error
    assert len(provider.calls) == len(answers) - 1


def test_a_detour_does_not_make_the_warning_forgotten(proxy, provider, api):
    provider.always(defiant)
    agent = Agent(proxy, api)
    agent.run(until="note")
    provider.script(*(Reply(calls=[Call("bash", {"command": name})]) for name in ("ls", "pwd")))
    answers = agent.run(
        lambda call: "No matches found" if call.args == GREP.args else fresh_result(call)
    )
    assert "final_answer" in actions(answers)[: 2 + STOP_BY + 1]


def test_the_clients_own_warning_after_our_note_stops_the_thread(proxy, provider):
    provider.always(stuck)
    agent = Agent(proxy, GEMINI)
    agent.run(until="note")
    agent.say("System: Potential loop detected. Please take a step back.")
    assert agent.ask().action == "final_answer"


def test_a_message_from_the_user_clears_a_stopped_thread(proxy, provider, api):
    provider.always(stuck)
    agent = Agent(proxy, api)
    agent.run()
    again = agent.say("The file is there now. Search again.").run()
    assert actions(again)[:2] == ["allow", "allow"]
    assert_noted_then_stopped(again)


def test_a_reminder_is_not_a_message_from_the_user(proxy, provider):
    provider.always(stuck)
    agent, answers = Agent(proxy, MESSAGES), []
    while not answers or (answers[-1].calls and len(answers) < 10):
        if answers:
            text = f"<system-reminder>{new_id()} tokens left</system-reminder>"
            agent.history[-1]["content"].append({"type": "text", "text": text})
        answers.append(agent.step())
    assert_noted_then_stopped(answers)


def test_progress_after_a_note_clears_the_thread(proxy, provider, api):
    provider.always(stuck)
    agent = Agent(proxy, api)
    agent.run(until="note")
    provider.always(busy)
    assert set(actions(agent.run(fresh_result, turns=15))) == {"allow"}
    provider.script(stuck)
    assert set(actions(agent.run(fresh_result, turns=3))) == {"allow"}


@pytest.mark.parametrize("kill", [False, True], ids=["stopped", "killed"])
def test_a_restart_neither_resets_a_loop_nor_lifts_its_stop(launch, provider, kill):
    proxy = launch()
    provider.always(defiant)
    agent = Agent(proxy, MESSAGES)
    answers = agent.run(until="note")
    proxy.restart(kill=kill)
    assert_noted_then_stopped(answers + agent.run(until="final_answer"))
    proxy.restart(kill=kill)
    assert_rejected(agent.did(GREP).ask(), "loop")
