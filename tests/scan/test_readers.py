"""Each agent's log is read whole, and what cannot be read or judged is named."""

import json
import sqlite3
from contextlib import closing

import pytest
import zstandard

from loopguard.steps import Compacted
from tests.scan import agent_logs as agents
from tests.scan.logs import claude_code, codex, lines, read_log, steps, with_each_value_replaced

STUCK = ["make: *** No rule to make target 'all'.  Stop."] * 8
VARIED = [f"{name}.c: missing {name}.h" for name in ("cart", "tax", "mail", "login", "stock")]
# The format's name, and whether it has times, error flags and token counts.
FORMATS = {
    agents.claude_stream: ("stream-json", "times flags tokens"),
    agents.codex_early: ("Codex", "flags"),
    agents.codex_exec: ("codex exec", "flags"),
    agents.codex_exec_early: ("codex exec", "flags"),
    agents.copilot: ("Copilot CLI", "times flags"),
    agents.cursor_stream: ("stream-json", "times flags"),
    agents.gemini_lines: ("Gemini CLI", "times flags tokens"),
    agents.gemini_document: ("Gemini CLI", "times flags tokens"),
    agents.gemini_stream: ("Gemini CLI stream", "times flags"),
    agents.qwen: ("Qwen Code", "times flags tokens"),
    agents.opencode_export: ("OpenCode", "times flags tokens"),
    agents.opencode_events: ("OpenCode", "times flags tokens"),
    agents.pi: ("pi", "times flags tokens"),
    agents.pydantic_ai: ("Pydantic AI", "times flags tokens"),
    agents.atif: ("ATIF", "times flags tokens"),
    agents.swe_agent: ("SWE-agent", "times"),
    agents.mini_swe_agent: ("mini-swe-agent", "times flags tokens"),
}


@pytest.mark.parametrize("log", FORMATS)
def test_calls_results_times_flags_and_tokens_are_read(tmp_path, log):
    (transcript,) = read_log(tmp_path, log(VARIED))
    name, has = FORMATS[log]
    assert transcript.format == name
    for step, output in zip(steps(transcript), VARIED, strict=True):
        (action,) = step.actions
        assert json.loads(action.arguments) == agents.ARGS
        assert output in action.result
        assert action.failed == ("flags" in has)
    assert steps(transcript)[0].seconds == (2 if "times" in has else None)
    usage = transcript.replies[0].summary.usage
    assert (usage and (usage.input, usage.output)) == ((11_000, 100) if "tokens" in has else None)


@pytest.mark.parametrize("log", FORMATS)
def test_a_loop_is_stopped_and_progress_is_not(scan, log):
    stuck, varied = (scan(lines(log(outputs)), "--json") for outputs in (STUCK, VARIED))
    assert (stuck.code, stuck.err, varied.code, varied.err) == (0, "", 0, "")
    stop = 4 if "flags" in FORMATS[log][1] else 5  # a known failure is stopped sooner
    assert [(row["warn"], row["stop"]) for row in stuck.rows] == [([2], [stop])]
    assert [(row["steps"], row["loops"]) for row in varied.rows] == [(5, [])]


@pytest.mark.parametrize("log", FORMATS)
def test_a_value_of_the_wrong_type_gives_a_transcript_or_a_problem(tmp_path, log):
    for records in with_each_value_replaced(list(log(["failed"]))):
        if isinstance(records, list):
            assert read_log(tmp_path, records)


@pytest.mark.parametrize("log", [agents.claude_stream, agents.atif, agents.opencode_export])
def test_a_log_is_read_as_an_indented_array(scan, log):
    (row,) = scan(json.dumps(list(log(STUCK)), indent=2), "--json").rows
    assert (row["id"], row["stop"]) == ("run", [4])


def test_a_users_message_has_the_time_since_the_last_reply(tmp_path):
    prompt = {"role": "user", "content": "Any news?"}
    later = {"type": "message", "timestamp": agents.iso(900), "message": prompt}
    (transcript,) = read_log(tmp_path, [*agents.pi(["No."]), later])
    assert (transcript.items[0].seconds, transcript.items[-1].seconds) == (None, 1800)


def test_calls_without_results_are_counted_but_not_judged(scan):
    call = {"type": "tool_use", "name": "Shell", "input": agents.ARGS}
    records = [{"role": "user", "message": {"content": [{"type": "text", "text": "Go."}]}}]
    records += [{"role": "assistant", "message": {"content": [call]}}] * 9
    done = scan(lines(records))
    assert "9 steps: no loops in the few that could be judged. Could not judge 8 steps." in done.out
    assert "log.jsonl: could not judge 8 of 9 steps, because this log (Cursor)" in done.err


def test_edits_whose_patches_are_not_logged_are_no_loop(scan):
    edit = {"type": "file_change", "changes": [{"path": "a.py"}], "status": "completed"}
    records = [*agents.codex_exec([]), *[{"type": "item.completed", "item": edit}] * 9]
    (row,) = scan(lines(records), "--json").rows
    assert (row["steps"], row["loops"]) == (9, [])


def test_runs_whose_prompts_are_not_logged_are_judged_apart(scan):
    (row,) = scan(lines([*agents.codex_exec(STUCK[:2])] * 4), "--json").rows
    assert (row["steps"], row["loops"]) == (8, [])


@pytest.mark.parametrize(
    "reply",
    [
        {"role": "assistant", "text": "Looking."},
        {"role": "assistant", "content": [{"type": "tool-call", "toolName": "ls"}]},
        {"role": "assistant", "content": [{"toolUse": {"name": "ls"}}]},
        {"role": "assistant", "content": "", "toolCalls": [{"name": "ls"}]},
        {"role": "assistant", "content": "", "tool_calls": [{"tool": "ls", "with": {}}]},
        {"role": "assistant", "parts": [{"type": "tool-ls"}]},
        {"type": "ai", "content": "Looking."},
    ],
)
def test_messages_in_an_unknown_format_are_declined(scan, reply):
    done = scan(json.dumps({"messages": [{"role": "user", "content": "Go."}, *[reply] * 9]}))
    assert (done.code, done.out) == (2, "")
    assert "log.jsonl, line 1: unknown format: message 2 has" in done.err


def test_replies_that_all_look_empty_are_declined(scan):
    done = scan(json.dumps([{"role": "assistant", "content": "", "action": "ls"}] * 9))
    assert (done.code, done.out) == (2, "")
    assert "no reply has any text or tool call" in done.err


def test_results_that_match_no_call_are_not_taken_for_empty(scan):
    (run,) = agents.mini_swe_agent(VARIED)
    messages = [message | {"tool_call_id": "other"} for message in run["messages"][:-1]]
    (row,) = scan(json.dumps(messages), "--json").rows
    assert (row["unjudged_steps"], row["loops"]) == (4, [])


def test_a_log_without_replies_is_not_called_healthy(scan):
    done = scan(lines(agents.pi([])))
    assert (done.code, done.out) == (2, "")
    assert "log.jsonl: looks like pi, but has no reply" in done.err


def test_an_unfinished_last_line_is_reported_and_does_not_fail_the_scan(scan):
    done = scan(lines(agents.pi(STUCK)) + '{"type": "mess', "--json")
    assert (done.code, done.rows[0]["stop"]) == (0, [4])
    assert done.err == "log.jsonl, line 19: skipped: the last line is unfinished\n"


def test_an_invalid_line_inside_a_log_fails_the_scan(scan):
    done = scan(lines(agents.pi(STUCK)) + '{"type": "mess\n', "--json")
    assert (done.code, done.rows[0]["stop"]) == (1, [4])
    assert done.err.startswith("log.jsonl, line 19: not JSON")


def test_a_folder_has_compressed_logs_read_and_other_files_named(scan, tmp_path):
    data = lines(codex()).encode()
    (tmp_path / "old.jsonl.zst").write_bytes(
        b"".join(map(zstandard.compress, (data[:99], data[99:])))
    )
    (tmp_path / "notes.txt").write_text("Hello")
    (tmp_path / "settings.json").write_text("{}")
    done = scan(None, ".")
    assert (done.code, done.err) == (0, "")
    assert "9 steps: 1 loop" in done.out
    assert "Skipped notes.txt" in done.out
    assert "Skipped settings.json" in done.out


def test_cut_zstd_data_is_reported(scan):
    assert "cut short" in scan(zstandard.compress(lines(codex()).encode())[:-9]).err


def test_history_that_a_resumed_session_copied_counts_once(scan, tmp_path):
    (tmp_path / "a.jsonl").write_text(lines(agents.claude_stream(STUCK, "first")))
    (tmp_path / "b.jsonl").write_text(lines(agents.claude_stream(STUCK + VARIED, "second")))
    assert "2 transcripts with 13 steps: 1 loop, 1 stopped, saving 2 steps" in scan(None, ".").out
    assert scan(None, "b.jsonl", "--json").rows[0]["stop"] == [4]


@pytest.mark.parametrize(("parent", "loops"), [("c1", 1), (None, 2)])
def test_counted_ids_show_a_copy_only_in_a_declared_fork(scan, tmp_path, parent, loops):
    header = {"type": "session_meta", "payload": {"id": "c2", "forked_from_id": parent}}
    (tmp_path / "a.jsonl").write_text(lines(codex()))
    (tmp_path / "b.jsonl").write_text(lines([header, *codex()]))
    assert sum(len(row["loops"]) for row in scan(None, ".", "--json").rows) == loops


def test_sub_agents_without_ids_are_told_apart_by_their_parents(tmp_path):
    records = []
    for agent in "ab":
        for n, record in enumerate(claude_code(2, isSidechain=True)[1:]):
            records.append(record | {"uuid": f"{agent}{n}", "parentUuid": n and f"{agent}{n - 1}"})
    assert [(each.id, len(steps(each))) for each in read_log(tmp_path, records)] == [
        ("s1/a0", 2),
        ("s1/b0", 2),
    ]


def test_gemini_history_that_a_compaction_dropped_still_counts(tmp_path):
    summary = {"id": "s", "type": "user", "content": "So far: nothing works."}
    (transcript,) = read_log(
        tmp_path, [*agents.gemini_lines(VARIED), {"$set": {"messages": [summary]}}]
    )
    assert (len(steps(transcript)), transcript.items[-1]) == (5, Compacted())


def test_one_screen_answers_all_of_a_terminal_agents_commands(tmp_path):
    (trajectory,) = agents.atif(["ignored"])
    step = trajectory["steps"][1]
    step["tool_calls"] = [{"tool_call_id": id, "function_name": "keys"} for id in "ab"]
    step["observation"] = {"results": [{"content": "$ "}]}
    (transcript,) = read_log(tmp_path, [trajectory])
    assert [action.result for action in steps(transcript)[0].actions] == ["", "$ "]


@pytest.mark.parametrize("parts_folder", ["part", "part/ses_1"])
def test_opencodes_files_are_read_as_one_session(scan, tmp_path, parts_folder):
    for message in next(agents.opencode_export(STUCK))["messages"]:
        id = message["info"]["id"]
        files = {f"{parts_folder}/{id}/prt_{n}.json": p for n, p in enumerate(message["parts"])}
        for name, value in (files | {f"message/ses_1/{id}.json": message["info"]}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(json.dumps(value, indent=2))
    done = scan(None, ".", "--json")
    assert (done.code, done.err, [row["stop"] for row in done.rows]) == (0, "", [[4]])


def test_opencodes_database_is_read(scan, tmp_path):
    with closing(sqlite3.connect(tmp_path / "opencode.db")) as database, database:
        database.executescript(
            "CREATE TABLE session (id); CREATE TABLE part (id, message_id, data);"
            "CREATE TABLE message (id, session_id, time_created, data)"
        )
        for time, message in enumerate(next(agents.opencode_export(STUCK))["messages"]):
            id, info = message["info"]["id"], json.dumps(message["info"])
            database.execute("INSERT INTO message VALUES (?, 'ses_1', ?, ?)", (id, time, info))
            parts = [(n, id, json.dumps(part)) for n, part in enumerate(message["parts"])]
            database.executemany("INSERT INTO part VALUES (?, ?, ?)", parts)
    (row,) = scan(None, ".", "--json").rows
    assert (row["id"], row["stop"]) == ("ses_1", [4])
    assert row["loops"][0]["saved_usd"] == pytest.approx(2 * 0.0075)
