"""Results that differ in their bytes and show nothing new, and their healthy look-alikes."""

import json
import random

import pytest

from loopguard.steps import Compacted, Step, UserMessage
from tests.loops.threads import NAMES, call, each, judge, shell

SOURCE = [f"    total += weigh({name!r})" for name in NAMES]
HITS = [f"[{name.title()}](https://example.test/{name})\nAbout {name}." for name in NAMES]
TOPICS = "owner founder origin history maker author builder source roots past".split()  # noqa: SIM905


def window(first, last, path="src/scale.py"):
    return shell(f"sed -n '{first},{last}p' {path}", "\n".join(SOURCE[first:last]))


def test_reading_the_same_lines_in_shifted_windows_is_a_loop():
    seen = judge([window(0, 40), *each(14, lambda i: window(i + 1, 30 - i // 2))])
    assert (seen.notes, seen.stop, seen.findings[0].detector) == ([5], 13, "reread")


@pytest.mark.parametrize(
    "make",
    [
        lambda i: window(3 * i, 3 * i + 12),
        lambda i: window(i % 5, 30 - i, f"copies/{NAMES[i]}.py"),
        lambda i: [window(i, 40), call("edit", {"path": "src/scale.py", "new": NAMES[i]}, "ok")],
        lambda i: [Compacted(), window(i, 40)],
    ],
    ids=["paging with overlap", "other files", "after edits", "after compactions"],
)
def test_reading_lines_again_for_a_reason_is_not(make):
    assert judge(each(15, make)).notes == []


def test_the_detector_can_be_switched_off():
    steps = [window(0, 40), *each(14, lambda i: window(i + 1, 30 - i // 2))]
    assert judge(steps, disable=["reread"]).notes == []


def search(i, hits):
    query = f"{TOPICS[i]} of the old {TOPICS[i - 3]} mill"
    ranked = "\n".join(f"{rank}. {hit}" for rank, hit in enumerate(hits, 1))
    return call("web_search", {"query": query}, f"Here is what '{query}' gave:\n{ranked}")


def test_the_same_hits_in_another_order_are_the_same_answer():
    seen = judge(each(10, lambda i: search(i, random.Random(i).sample(HITS[:5], 5))))
    assert seen.notes == [4] and seen.stop


def test_one_new_hit_is_news():
    assert judge(each(10, lambda i: search(i, [*HITS[:4], HITS[4 + i]]))).notes == []


SNAPSHOTS = {
    "playwright": lambda n, text: f"- button {text!r} [ref=e{n}]",
    "browsergym": lambda n, text: f"\t[{n}] button {text!r}",
    "devtools": lambda n, text: f"uid={n}_{n % 7} button {text!r}",
}


def click(style, i, texts):
    rows = (SNAPSHOTS[style](100 * i + n, text) for n, text in enumerate(texts))
    page = "\n".join(["Page", " RootWebArea 'Shop'", *rows])
    return call("click", {"ref": 100 * (i - 1) + 2}, page)


@pytest.mark.parametrize("style", SNAPSHOTS)
def test_a_page_whose_elements_are_only_renumbered_is_the_same_page(style):
    seen = judge(each(25, lambda i: click(style, i, NAMES[:6])))
    assert (seen.notes, seen.stop) == ([5], 21)
    assert judge(each(25, lambda i: click(style, i, NAMES[6 * (i % 2) :][:6]))).notes == [6]


@pytest.mark.parametrize("style", SNAPSHOTS)
def test_going_back_to_a_list_between_its_items_is_left_alone(style):
    steps = each(40, lambda i: click(style, i, NAMES[i : i + 6] if i % 2 else NAMES[:6]))
    assert judge(steps).notes == []


def with_footer(steps, footer):
    def add(number, step):
        [action] = step.actions
        return step._replace(actions=(action._replace(result=action.result + footer(number)),))

    return [add(number, step) for number, step in enumerate(steps)]


OPENING = [shell("ls", "a.py"), shell("pwd", "/work")]


@pytest.mark.parametrize(
    "footer",
    [
        lambda n: f"\nCurrent step: {n}/150",
        lambda n: f"\nCurrent step: {n}\nNow: 2031-05-16 15:0{n}",
        lambda n: f"\nYou have {40 - n} commands left.",
        lambda n: f"\n<environment_details>\n{n},000 used\nACT MODE\n</environment_details>",
    ],
)
def test_a_clients_footer_hides_no_repeat(footer):
    seen = judge(with_footer([*OPENING, *[shell("cat a.py", "x = 1")] * 8], footer))
    assert (seen.notes, seen.stop) == ([5], 8)


def test_a_counter_that_only_one_tool_gives_is_its_progress():
    polls = each(20, lambda i: shell("./report", f"nightly import\nStep {i} of 20"))
    assert judge([*OPENING, *polls]).notes == []


def test_a_footer_is_learned_whatever_it_counts():
    steps = [*OPENING, *[shell("./dig", "You dig.")] * 20]
    assert judge(with_footer(steps, lambda n: f"\nGold: {n}")).notes == [5]


def test_a_refused_edit_that_is_quoted_back_is_one_failure():
    def attempt(i):
        line = f"return total  # {NAMES[i]}"
        shown = "\n".join([*SOURCE[:20], f"21:{line}", *SOURCE[20:30]])
        arguments = {"path": "src/scale.py", "replacement": line}
        return call("edit", arguments, f"The edit has a syntax error.\n{shown}\nNot applied.")

    seen = judge(each(8, attempt))
    assert (seen.notes, seen.stop) == ([4], 6)


def test_fixes_that_are_written_and_fail_the_same_test_earn_a_note():
    answer = "Lines written successfully. There are 2 failing tests: testSum, testMean"
    fixes = each(6, lambda i: call("write_fix", {"changes": f"return {NAMES[i]} + 1"}, answer))
    seen = judge(fixes)
    assert (seen.notes, seen.stop) == ([4], None)


def cell(i, code, raised):
    frames = f"Traceback (most recent call last)\nCell In[{i}], line 1\n----> 1 {code}"
    return call("python", {"code": code}, f"{frames}\n\n{raised}")


def test_an_exception_is_the_same_whatever_frames_lead_to_it():
    missing = "NameError: name 'df' is not defined"
    same_cell = judge(each(8, lambda i: cell(i, "df.head()", missing)))
    assert (same_cell.notes, same_cell.stop) == ([3], 5)
    scripts = each(8, lambda i: cell(i, f"{NAMES[i]} = df.{TOPICS[i]}({NAMES[i + 9]})", missing))
    assert judge(scripts).stop == 6


def test_each_new_exception_is_progress():
    steps = each(8, lambda i: cell(i, f"load({i})", f"KeyError: no such key {NAMES[i]}"))
    assert judge(steps).notes == []


@pytest.mark.parametrize("answer", ["204 No Content", "No change needed", "Nothing to do"])
def test_a_batch_whose_receipt_has_a_no_in_it_is_never_stopped(answer):
    steps = each(40, lambda i: call("apply_rota", {"office": NAMES[i], "rota": "summer"}, answer))
    assert judge(steps).stop is None


@pytest.mark.parametrize(
    "make",
    [
        lambda i: call("run", {"code": f"api.like(post_id={4100 + 7 * i})"}, "Post is now liked"),
        lambda i: call("screen", {"party": f"{NAMES[i].title()} Ltd"}, '{"hits": []}'),
        lambda i: shell(f"kubectl get pods -l app={NAMES[i]} | grep OOM", ""),
        lambda i: call("grep", {"pattern": NAMES[i]}, "No matches", text=f"Item {i + 1} of 12."),
        lambda i: shell("./replica", f"{9000 - 400 * i}s behind the primary"),
    ],
)
def test_batches_audits_and_a_falling_lag_get_no_note(make):
    assert judge(each(12, make)).notes == []


def test_a_poll_in_json_is_read_past_its_escapes():
    table = json.dumps({"output": "lint\tpass\ne2e\tpending", "metadata": {"exit_code": 8}})
    assert judge([shell("sleep 30 && gh pr checks 9", table)] * 20).notes == []


def test_a_clients_heading_is_no_sign_of_work_going_on():
    answer = "The result of executing that command is:\nYou are back at the state 'collect'"
    assert judge([call("open_file", {"path": "a"}, answer)] * 8).stop == 6


@pytest.mark.parametrize(
    "make",
    [
        lambda i: shell(f"curl -m {10 + i} example.test/a.csv", "curl: (22) error: 404"),
        lambda i: call("sql", {"query": "SELECT a" + "\n " * i + " FROM t"}, "1\n2"),
        lambda i: call("sql", {"query": "SELECT 1", "note_to_user": f"For {NAMES[i]}"}, "7|a"),
    ],
)
def test_limits_layout_and_narration_do_not_make_a_call_new(make):
    seen = judge(each(8, make))
    assert seen.notes == [3] and seen.stop <= 6


def test_guesses_about_one_thing_that_get_one_sentence_earn_a_note():
    refusal = "That move is outside this workflow."
    steps = each(9, lambda i: call("transition", {"key": "OPS-88", "into": NAMES[i]}, refusal))
    seen = judge(steps)
    assert (seen.notes, seen.stop) == ([6], None)


def test_a_list_in_one_line_is_a_plan_and_a_tick_is_no_new_message():
    plan = Step("Priorities: (a) gather spend data, (b) find waste.")
    seen = judge(
        each(8, lambda i: [UserMessage(f"[autopilot tick {i}] Nobody is here. Go on."), plan])
    )
    assert (seen.notes, seen.stop) == ([3], 6)


def test_a_statement_that_fills_its_batch_each_time_is_work():
    backfill = "UPDATE a SET b = 1 WHERE id IN (SELECT id FROM a WHERE b IS NULL LIMIT 5000)"
    assert judge([call("sql", {"sql": backfill}, "5000 row(s) affected")] * 30).notes == []
    assert judge([call("sql", {"sql": backfill}, "0 row(s) affected")] * 30).stop == 6


def test_one_check_of_each_column_is_never_stopped():
    check = "SELECT COUNT(*) AS bad FROM all_claims WHERE {} IS NULL"
    steps = each(40, lambda i: call("query", {"query": check.format(NAMES[i])}, '[{"bad": 0}]'))
    assert judge(steps).stop is None


def test_saying_the_same_thing_aloud_in_other_words_is_a_loop():
    said = "The fix is {} and all tests pass."
    echoes = each(12, lambda i: shell(f'echo "{said.format(NAMES[i])}"', said.format(NAMES[i])))
    seen = judge(echoes)
    assert (seen.notes, seen.stop) == ([4], 9)


def test_a_numbered_echo_is_left_alone():
    echoes = each(20, lambda i: shell(f'echo "Now at step {i}."', f"Now at step {i}."))
    assert judge(echoes).notes == []


def test_the_same_addresses_with_other_scores_earn_a_note():
    def hits(i):
        found = [{"url": f"https://{name}.test", "score": i / 10} for name in NAMES[:3]]
        query = f"{TOPICS[i]} of the old mill"
        return call("web_search", {"query": query}, json.dumps({"query": query, "hits": found}))

    seen = judge(each(10, hits))
    assert (seen.notes, seen.stop) == ([4], None)


def test_guesses_that_come_round_again_are_no_batch():
    def guess(number):
        return call("get_order", {"order_id": f"W{number}"}, "Error: order not found")

    assert judge(each(20, guess)).stop is None
    assert judge(map(guess, [0, 1, 2, 0, 3, 4, 5, 6, 7, 8])).stop == 8
