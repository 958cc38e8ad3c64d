"""Loops and their look-alikes, as an agent meets them behind the running proxy."""

import base64
from itertools import count

import pytest

from tests.loops.threads import NAMES, some_number, some_uuid
from tests.support import CHAT, GREP, MESSAGES, Agent, Call, Reply, fresh_result, new_id, stuck

# The note follows the third result, so it rides on the fourth call. The stop follows the sixth.
CAUGHT = ["allow"] * 3 + ["note"] + ["allow"] * 2 + ["final_answer"]
# A call that fails or finds nothing is stopped one sooner.
CAUGHT_SOONER = ["allow"] * 3 + ["note", "allow", "final_answer"]


def actions(answers):
    return [answer.action for answer in answers]


def calling(make):
    """A model whose n-th reply is the call `make(n)`, as long as it has tools."""
    turn = count()
    return lambda request: (
        Reply(calls=[make(next(turn))]) if request.may_call_tools else Reply("No.")
    )


def changing(make):
    turn = count()
    return lambda call: make(next(turn))


def test_a_stuck_sub_agent_is_caught_among_healthy_siblings(proxy, provider):
    session = new_id("run-")
    looper, *siblings = [
        Agent(proxy, MESSAGES, f"Do part {name}.", session=session) for name in NAMES[:3]
    ]
    looped, healthy = [], []
    for turn in range(6):
        provider.script(stuck)
        looped.append(looper.step())
        for sibling in siblings:
            provider.script(Reply(calls=[Call("read", {"path": NAMES[turn]})]))
            healthy.append(sibling.step(fresh_result))
            assert not provider.last.notes
    assert actions(looped) == CAUGHT_SOONER
    assert set(actions(healthy)) == {"allow"}


def test_two_calls_in_turn_get_a_note_by_the_third_round(proxy, provider, api):
    provider.always(calling(lambda n: Call("read", {"path": "ab"[n % 2] + ".py"})))
    answers = Agent(proxy, api).run(fresh_result, until="note")
    assert actions(answers) == ["allow"] * 6 + ["note"]


def test_ids_times_and_pids_do_not_hide_a_repeat(proxy, provider, api):
    provider.always(stuck)
    noisy = changing(
        lambda n: (
            f"No matches (message_id={some_uuid(n)}, 2026-03-09T10:00:0{n}Z, "
            f"took {n * 13}ms, pid {some_number(n)})"
        )
    )
    assert actions(Agent(proxy, api).run(noisy)) == CAUGHT_SOONER


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (Call("get_order", {"order_id": "A100"}), '{"status": "delivered"}'),
        (Call("bash", {"command": "curl -s localhost/users"}), '[{"name": "Ada"}]'),
        (Call("check_status", {"id": "x1"}), "ok"),
    ],
)
def test_a_look_at_something_at_rest_is_no_wait(proxy, provider, call, result):
    provider.always(calling(lambda n: call))
    assert actions(Agent(proxy, CHAT).run(result)) == CAUGHT


def test_progress_notes_timeouts_and_key_order_do_not_hide_a_repeat(proxy, provider, api):
    def attempt(n):
        pairs = [("command", "make db"), ("timeout", 30 * n), ("task_progress", f"Try {n}")]
        return Call("bash", dict(pairs[:: n % 2 or -1]))

    provider.always(calling(attempt))
    assert actions(Agent(proxy, api).run("Error: no rule to make db")) == CAUGHT_SOONER


def test_polling_a_running_job_is_left_alone(proxy, provider):
    provider.always(calling(lambda n: Call("get_job", {"name": "nightly"})))
    assert actions(Agent(proxy, CHAT).run("running", turns=12)) == ["allow"] * 12


def test_slow_polls_are_left_alone_whatever_they_say(shared_proxy, provider):
    # Every step counts as slow here, which stands in for minutes between polls.
    proxy = shared_proxy(config="[loops]\nslow_step = 0.000001")
    provider.always(calling(lambda n: Call("oven", {"name": "left"})))
    assert actions(Agent(proxy, CHAT).run("amber", turns=12)) == ["allow"] * 12


def test_an_unchanged_log_is_polled_only_up_to_the_limit(proxy, shared_proxy, provider):
    provider.always(calling(lambda n: Call("bash", {"command": "tail build.log"})))
    for server, limit in ((proxy, 100), (shared_proxy(config="[loops]\nmax_polls = 12"), 12)):
        answers = Agent(server, CHAT).run("step 3: linker", turns=1500)
        assert (len(answers), answers[-1].action) == (limit + 1, "final_answer")


def test_paging_and_a_growing_log_are_left_alone(proxy, provider):
    provider.always(calling(lambda n: Call("read", {"path": "log", "offset": min(n, 50) * 100})))
    answers = Agent(proxy, CHAT).run(changing(lambda n: f"entry {n}"), turns=100)
    assert actions(answers) == ["allow"] * 100


@pytest.mark.parametrize(
    ("picture", "expected"), [(lambda n: n, ["allow"] * 12), (lambda n: 0, CAUGHT)]
)
def test_a_screenshot_counts_as_the_result(proxy, provider, picture, expected):
    def screen(n):
        data = base64.b64encode(some_uuid(picture(n)).encode()).decode()
        source = {"type": "base64", "media_type": "image/png", "data": data}
        return [{"type": "text", "text": "ok"}, {"type": "image", "source": source}]

    provider.always(calling(lambda n: Call("browser_click", {"ref": "Next"})))
    assert actions(Agent(proxy, MESSAGES).run(changing(screen), turns=12)) == expected


def test_an_agent_that_writes_its_commands_as_text_is_caught(proxy, provider, api):
    provider.always(Reply("THOUGHT: look\n```bash\ncat a.py\n```"))
    agent, answers = Agent(proxy, api, tools=False), []
    for _ in CAUGHT:
        answers.append(agent.ask())
        agent.say("<returncode>0</returncode>\n<output>\nimport b\n</output>")
    assert actions(answers) == CAUGHT


def test_one_edit_to_sixty_files_is_left_alone(proxy, provider):
    provider.always(calling(lambda n: Call("edit", {"path": NAMES[n], "old": "a", "new": "b"})))
    assert actions(Agent(proxy, CHAT).run("ok", turns=60)) == ["allow"] * 60


def test_a_file_may_be_read_again_after_a_compaction(proxy, provider, api):
    provider.always(calling(lambda n: Call("read", {"path": "a.py"})))
    agent = Agent(proxy, api)
    answers = agent.run("import b", turns=3)[:2]
    agent.history = [api.user("Summary: a.py was read, and imports something.")]
    answers += agent.run("import b", turns=2)
    assert actions(answers) == ["allow"] * 4


def test_a_task_list_agent_is_caught_across_separate_requests(proxy, provider):
    plan = "1. Survey the rival products\n2. Draft the pricing page"
    provider.always(Reply(plan))
    session = new_id("run-")
    prompts = ["Objective: launch.", *(f"Round {n}. Open tasks:\n{plan}" for n in range(6))]
    answers = [Agent(proxy, CHAT, text, session=session, tools=False).ask() for text in prompts]
    assert actions(answers) == CAUGHT


def test_a_batch_with_one_answer_is_left_alone(proxy, provider):
    provider.always(Reply("1. Restart the router\n2. Call support"))
    session = new_id("run-")
    agents = [Agent(proxy, CHAT, f"Ticket {n}", session=session, tools=False) for n in range(12)]
    assert actions([agent.ask() for agent in agents]) == ["allow"] * 12


def test_the_steps_behind_a_finding_are_shown(proxy, provider):
    provider.always(stuck)
    agent = Agent(proxy, CHAT)
    agent.run()
    proxy.settled(agent.session)
    assert proxy.cli("sessions", agent.session).stdout.count(GREP.args["command"]) >= 3
