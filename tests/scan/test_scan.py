import gzip
import json

import pytest

from tests.scan import logs
from tests.support import CHAT, Agent, Call

RUN = {"id": "run-1", "messages": logs.body(CHAT)["messages"]}


def alarms(done):
    return [(row["warn"], row["stop"]) for row in done.rows]


def test_a_request_body_of_any_api_is_judged(scan, api):
    done = scan(json.dumps(logs.body(api), indent=2), "--json")
    assert (done.code, alarms(done)) == (0, [([2], [4])])


def test_a_written_call_whose_result_comes_in_parts_is_one_loop(scan):
    parts = [{"type": "text", "text": text} for text in ("[read_file] Result:", "import b")]
    exchange = [
        {"role": "assistant", "content": "<read_file><path>a.py</path></read_file>"},
        {"role": "user", "content": parts},
    ]
    messages = [{"role": "user", "content": "Fix it."}, *exchange * 9]
    assert alarms(scan(json.dumps({"messages": messages}), "--json")) == [([2], [5])]


def test_each_line_gets_a_row_under_its_own_id(scan):
    done = scan(logs.lines([RUN, {"id": 7, "messages": []}]), "--json")
    assert [row["id"] for row in done.rows] == ["run-1", 7]
    assert alarms(done) == [([2], [4]), ([], [])]


@pytest.mark.parametrize(
    "content",
    [
        logs.lines([RUN]).encode("utf-8-sig"),
        logs.lines([RUN]).encode("utf-16"),
        logs.lines([RUN]).replace("needle", "aiguillé").encode("latin-1"),
        logs.lines([RUN]).replace("needle", "\\ud83d"),
        gzip.compress(logs.lines([RUN]).encode()),
        f"\r\n{json.dumps(RUN)}\r\n\r\n",
        json.dumps([RUN], indent=1),
        json.dumps([RUN], indent=0),
        f"[\n{json.dumps(RUN)}\n]",
        json.dumps(RUN["messages"]),
        logs.lines(RUN["messages"]),
        json.dumps({"custom_id": "a", "body": RUN}),
        json.dumps(RUN).replace('"assistant"', '"Assistant "'),
    ],
    ids=range(13),
)
def test_a_transcript_is_read_however_it_was_saved(scan, content):
    done = scan(content, "--json")
    assert (done.code, done.err, alarms(done)) == (0, "", [([2], [4])])


@pytest.mark.parametrize("line", [1, 2, 3])
@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        ('{"id": "cut', "not JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"id": 1}', "not a transcript"),
        ('{"messages": "hi"}', '"messages" is not a list'),
        ("12", "no JSON object"),
        ('{"messages": [{"role": "robot"}]}', "message 1 has the role 'robot'"),
    ],
    ids=range(6),
)
def test_a_damaged_line_is_reported_by_number_and_the_rest_is_read(scan, line, damage, problem):
    lines = [json.dumps(RUN)] * 2
    lines.insert(line - 1, damage)
    done = scan("\n".join(lines), "--json")
    assert (done.code, len(done.rows)) == (1, 2)
    assert done.err.startswith(f"log.jsonl, line {line}: ")
    assert problem in done.err


def test_a_fault_in_json_that_spans_lines_is_reported_where_it_is(scan):
    done = scan('\n{\n\n "messages": [\n oops\n]}')
    assert done.code == 2
    assert "log.jsonl, line 5: not JSON" in done.err


def test_cut_gzip_data_is_reported(scan):
    assert "cut short" in scan(gzip.compress(logs.lines([RUN]).encode())[:-20]).err


def test_a_claude_code_log_shows_the_tokens_and_dollars_saved(scan):
    (row,) = scan(logs.lines(logs.claude_code()), "--json").rows
    (loop,) = row["loops"]
    assert (row["id"], row["warn"], row["stop"]) == ("s1", [2], [4])
    # Four calls follow the stop, and the final answer would have taken one of them.
    assert (loop["saved_steps"], loop["saved_tokens"]) == (3, 33_300)
    assert loop["saved_usd"] == pytest.approx(3 * (1000 * 3 + 10_000 * 0.3 + 100 * 15) / 1e6)


def test_a_codex_log_shows_the_tokens_and_dollars_saved(scan):
    (row,) = scan(logs.lines(logs.codex()), "--json").rows
    (loop,) = row["loops"]
    assert (row["id"], row["warn"], row["stop"]) == ("c1", [2], [4])
    assert (loop["saved_steps"], loop["saved_tokens"]) == (3, 33_300)
    assert loop["saved_usd"] == pytest.approx(3 * (1000 * 1.25 + 10_000 * 0.125 + 100 * 10) / 1e6)


def test_an_unknown_price_is_not_shown_as_free(scan):
    (row,) = scan(logs.lines(logs.claude_code(model="homemade")), "--json").rows
    assert row["loops"][0]["saved_usd"] is None


def test_a_sub_agent_in_a_log_is_a_thread_of_its_own(scan):
    records = logs.claude_code(2) + logs.claude_code(3, isSidechain=True, agentId="a")
    done = scan(logs.lines(records), "--json")
    assert {row["id"]: row["warn"] for row in done.rows} == {"s1": [], "s1/a": [2]}


def test_a_compaction_in_a_log_excuses_one_repeat(scan):
    records = logs.codex(3)
    records.insert(-5, {"type": "compacted", "payload": {}})
    assert alarms(scan(logs.lines(records), "--json")) == [([], [])]


def test_the_report_names_the_loop_and_what_a_stop_would_have_saved(scan):
    assert scan(logs.lines(logs.claude_code())).out == (
        "s1 (log.jsonl, 9 steps)\n"
        "  repeat: Bash(grep -rn needle .) gave the same result 5 times\n"
        "    Note after step 3, stop after step 5, saving 3 steps, 33,300 tokens and $0.0225.\n\n"
        "Read 1 transcript with 9 steps: 1 loop, 1 stopped, "
        "saving 3 steps, 33,300 tokens and $0.0225.\n"
    )


def test_the_report_admits_when_the_agent_got_out_by_itself(scan):
    agent = Agent(None, CHAT)
    agent.history = list(RUN["messages"])
    agent.did(Call("bash", {"command": "cat notes.md"}), "It is in lib.")
    agent.did(Call("bash", {"command": "ls lib"}), "needle.py")
    assert "it made progress at step 10" in scan(json.dumps(agent.body())).out


def test_text_from_a_file_stays_text(scan):
    out = scan(logs.lines([RUN | {"id": "[bold]\x1b[2J\n"}])).out
    assert out.startswith("[bold]\\x1b[2J\\n (")


def test_a_folder_is_searched_and_other_files_in_it_are_skipped(scan, tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/b/one.JSONL").write_text(logs.lines(logs.codex()))
    (tmp_path / "a/settings.json").write_text('{"theme": "dark"}')
    done = scan(None, "a", "a/b")
    assert (done.code, done.err) == (0, "")
    assert "Read 1 transcript" in done.out
    assert "Skipped 1 file" in done.out


def test_a_missing_or_empty_file_is_named(scan):
    done = scan("", "gone.jsonl")
    assert done.code == 2
    assert "log.jsonl: holds no transcript" in done.err
    assert "gone.jsonl: cannot be read: No such file" in done.err


def test_the_configured_rules_apply(scan, tmp_path):
    (tmp_path / "mine.toml").write_text("[loops]\nnote_after = 4\nstop_after = 8")
    assert alarms(scan(logs.lines([RUN]), "--json", "--config", "mine.toml")) == [([3], [6])]


def test_bad_config_is_refused(scan, tmp_path):
    (tmp_path / "mine.toml").write_text("[loops]\nnote_afer = 4")
    done = scan(logs.lines([RUN]), "--config", "mine.toml")
    assert (done.code, done.out) == (2, "")
    assert "note_after" in done.err


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [(["No such file"] * 7, ([2], [4])), (["No such file", "No such file", "a = 1"], ([], []))],
)
def test_a_command_in_a_reply_is_judged_with_its_own_output(scan, outputs, expected):
    messages = [{"role": "user", "content": "Fix it."}]
    for output in outputs:
        messages.append({"role": "assistant", "content": "```bash\ncat a.py\n```"})
        messages.append({"role": "user", "content": f"<output>\n{output}\n</output>"})
    assert alarms(scan(json.dumps(messages), "--json")) == [expected]
