"""What an agent says around its calls, and what a result says in passing."""

import pytest

from tests.loops.threads import NAMES, call, each, judge, shell, some_number


@pytest.mark.parametrize("form", ["Run {} of 12", "Round {}/12."])
@pytest.mark.parametrize("in_arguments", [False, True])
def test_a_stated_number_of_successful_rounds_is_left_alone(form, in_arguments):
    def run(result):
        def step(i):
            remark = form.format(i + 1)
            if in_arguments:
                return call("bash", {"command": "go test", "description": remark}, result)
            return shell("go test", result, text=remark)

        return judge(each(12, step))

    assert run("ok, 40 passed").notes == []
    assert run("Error: no such package").stop == 5


def test_counting_past_the_stated_number_is_a_loop():
    steps = each(12, lambda i: shell("go test", "ok, 40 passed", text=f"Run {i + 1} of 3"))
    assert judge(steps).stop == 9


def test_thinking_aloud_between_repeats_is_no_progress():
    def step(i):
        thought = call("think", {"thought": f"As {NAMES[i]} would, I must check."}, "")
        return [thought, call("read_file", {"path": "rules.md"}, "# Rules")]

    verdicts = judge(each(8, step))
    assert (verdicts.notes, verdicts.stop) == ([6], 12)


def test_a_long_train_of_thought_is_no_loop():
    steps = each(30, lambda i: call("think", {"thought": f"Consider {NAMES[i]}."}, ""))
    assert judge(steps).notes == []


def test_a_new_motive_does_not_make_a_new_call():
    steps = each(6, lambda i: call("set_plan", {"plan": "Ship", "explanation": NAMES[i]}, "Saved"))
    assert judge(steps).stop == 6


def test_a_wait_whose_age_grows_still_ends():
    steps = each(110, lambda i: shell("sleep 20; pods", f"web Pending {i // 3 + 1}m"))
    assert judge(steps).stop == 100


def test_a_look_that_times_out_at_running_work_is_a_wait():
    result = "<retrieval_status>timeout</retrieval_status>\n<status>running</status>"
    assert judge([call("TaskOutput", {"task_id": "b2"}, result)] * 40).notes == []


def test_a_refusal_with_a_fresh_reference_is_a_repeat():
    refusal = "You may not open this door. Give them number 4410{}."
    steps = each(6, lambda i: call("unlock", {"door": "A"}, refusal.format(some_number(i))))
    assert judge(steps).notes == [3]


@pytest.mark.parametrize("quotes", ["\u201c\u201d", "\u00ab\u00bb"])
def test_a_query_echoed_in_typographic_quotes_is_an_echo(quotes):
    def step(i):
        query = f"{NAMES[i]} {NAMES[i + 20]}"
        return call("search", {"query": query}, f"We could not match {query.join(quotes)}.")

    assert judge(each(12, step)).notes
