"""A limit is lowered only when it has to be, and then it shows."""

from tests.sinks.scraping import Scrape
from tests.support import MESSAGES, Reply, busy, fresh_result

from .opus import THINKING, coder, events


def test_a_limit_that_the_cap_can_pay_for_is_left_alone(opus, paced, api, stream):
    paced.model.tokens_per_second = None
    answer = coder(opus, 1, api, stream=stream).ask()
    assert paced.last.limit == 32_000 and "x-loopguard-lowered" not in answer.headers


def test_a_lowered_limit_shows_everywhere(opus, paced, api, stream):
    paced.model.tokens_per_second = 10**6
    paced.always(Reply(tokens=10_000))
    answer = (agent := coder(opus, 0.2, api, stream=stream)).ask()
    limit = paced.last.limit
    assert answer.headers["x-loopguard-lowered"] == f"max_tokens={limit}"
    assert f"[LoopGuard] This reply was cut at {limit:,} tokens" in answer.text
    assert f"loopguard resume {agent.session}" in answer.text
    assert [event["limit"] for event in events(opus, agent.session, "lowered")] == [limit]
    assert f"{agent.session} Lowered the output limit to {limit:,}" in opus.output
    assert any(s.labels.get("action") == "lowered" and s.value for s in Scrape(opus).samples)


def test_a_reply_within_a_lowered_limit_keeps_its_bytes(opus, paced, api, stream):
    paced.model.tokens_per_second = None
    extra = {"stream_options": {"include_usage": True}} if stream and api.name == "chat" else {}
    answer = coder(opus, 0.2, api, stream=stream, extra=extra).ask()
    assert paced.last.limit < 32_000 and answer.raw == paced.last.sent


def test_the_free_count_is_asked_before_bytes_lower_a_limit(opus, paced):
    paced.model.tokens_per_second = None
    coder(opus, 2, size=300_000).ask()
    count, call = paced.requests
    assert count.path.endswith("/count_tokens") and call.limit == 32_000


def test_thinking_comes_back_with_the_room(opus, paced):
    paced.model.tokens_per_second = None
    agent = coder(opus, 0.4, extra=THINKING)
    agent.ask()
    agent.say("More.").ask()
    first, second = (call.json["thinking"]["budget_tokens"] for call in paced.calls)
    assert first == second < paced.last.limit < 32_000
    opus.admin("POST", f"/api/sessions/{agent.session}/resume", json={"max_usd": 5})
    agent.say("More.").ask()
    assert (paced.last.limit, paced.last.json["thinking"]) == (32_000, THINKING["thinking"])


def test_raising_a_cap_takes_back_the_note_to_wrap_up(opus, paced):
    paced.model.tokens_per_second, paced.model.usual_output = None, 1_000
    paced.always(busy)
    agent = coder(opus, 0.5, MESSAGES, limit=2_000)
    agent.run(fresh_result, until="note")
    resume = f"/api/sessions/{agent.session}/resume"
    refused = opus.admin("POST", resume, json={"max_usd": 0.01})
    assert refused.is_client_error and opus.session(agent.session)["max_usd"] == 0.5
    opus.admin("POST", resume, json={"max_usd": 5})
    assert [answer.action for answer in agent.run(fresh_result, turns=3)] == [
        "note",
        "allow",
        "allow",
    ]
    wrap_up, go_on = paced.last.notes
    assert "Wrap up" in wrap_up and "no longer applies" in go_on
