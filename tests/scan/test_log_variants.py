"""Shapes that public logs have, each written afresh: they are read rightly, or named."""

import json

import pytest

from tests.scan import agent_logs as agents
from tests.scan.agent_logs import ARGS, MODEL, TASK, call_id, iso, ms
from tests.scan.logs import codex, lines, read_log, steps, with_each_value_replaced

STUCK = ["make: *** No rule to make target 'all'.  Stop."] * 8
VARIED = [f"{name}.c: missing {name}.h" for name in ("cart", "tax", "mail", "login", "stock")]
PROMPT = {"role": "user", "content": TASK}


def text(value):
    return [{"type": "text", "text": value}]


def droid(outputs):
    yield {"type": "session_start", "id": "run", "title": TASK}
    for n, output in enumerate(outputs):
        call = {"type": "tool_use", "id": call_id(n), "name": "Execute", "input": ARGS}
        result = {"type": "tool_result", "tool_use_id": call_id(n), "content": output}
        for message in (
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": text(f"Hook {n} ran."), "visibility": "user_only"},
            {"role": "user", "content": [result | {"is_error": True}]},
        ):
            yield {"type": "message", "message": message}


def entire(outputs):
    header = {"v": 1, "agent": "claude-code", "cli_version": "0.6"}
    yield header | {"type": "user", "content": [{"text": TASK}]}
    for n, output in enumerate(outputs):
        call = {"type": "tool_use", "id": call_id(n), "name": "Bash", "input": ARGS}
        call["result"] = {"output": output, "status": "error"}
        yield header | {"type": "assistant", "id": f"m{n}", "content": [call]}


def openhands(outputs):
    yield {"id": 0, "source": "user", "action": "message", "args": {"content": TASK}}
    yield {"id": 1, "source": "user", "observation": "null", "cause": 0, "extras": {}}
    for n, output in enumerate(outputs, 1):
        call = {"id": call_id(n), "function": {"name": "bash", "arguments": json.dumps(ARGS)}}
        response = {"choices": [{"message": {"role": "assistant", "tool_calls": [call]}}]}
        metadata = {"function_name": "bash", "tool_call_id": call_id(n), "model_response": response}
        action = {"action": "run", "args": ARGS | {"hidden": False}, "tool_call_metadata": metadata}
        seen = {"observation": "run", "content": output, "extras": {"metadata": {"exit_code": 2}}}
        yield {"id": 2 * n, "source": "agent", **action}
        yield {"id": 2 * n + 1, "source": "agent", "cause": 2 * n, **seen}


def openhands_evaluation(outputs):
    yield {"instance_id": "run", "history": list(openhands(outputs))}


def openhands_sdk(outputs):
    yield {"kind": "MessageEvent", "source": "user", "llm_message": {"content": text(TASK)}}
    for n, output in enumerate(outputs):
        tool = {"tool_name": "terminal", "tool_call_id": call_id(n)}
        call = {"thought": [], "tool_call": {"arguments": json.dumps(ARGS)}}
        seen = {"content": text(output), "is_error": False, "exit_code": 2}
        yield {"kind": "ActionEvent", "source": "agent", **tool, **call}
        yield {"kind": "ObservationEvent", "source": "environment", **tool, "observation": seen}


def opencode_2(outputs):
    messages = [{"id": "msg_0", "type": "user", "text": TASK, "time": {"created": ms(0)}}]
    tokens = {"input": 1000, "output": 60, "reasoning": 40, "cache": {"read": 10_000}}
    reply = {"type": "assistant", "model": {"id": MODEL, "providerID": "anthropic"}}
    for n, output in enumerate(outputs, 1):
        state = {"input": ARGS, "content": text(output), "metadata": {"exit": 2}}
        call = {"type": "tool", "id": call_id(n), "name": "shell", "state": state}
        more = {"id": f"msg_{n}", "time": {"created": ms(n)}, "content": [call], "tokens": tokens}
        messages.append(reply | more)
    yield {"info": {"id": "run"}, "messages": messages}


def atif_2(outputs):
    yield {"type": "meta", "meta": {"schema_version": "ATIF-v2.0"}}
    for n, output in enumerate(outputs):
        action = {"action_id": call_id(n), "name": "bash", "arguments": ARGS}
        action |= {"output": text(output), "canonical": {"shell_command": {"exit_code": 2}}}
        step = {"step_id": n, "source": "agent", "start_time": iso(n), "actions": [action]}
        yield {"type": "step", "trajectory_id": "run", "step": step}


def atif_of_claude_code(outputs):
    (trajectory,) = agents.atif([f"{each}\n\n[error] tool reported failure" for each in outputs])
    for step in trajectory["steps"][1:]:
        del step["observation"]["results"][0]["extra"]
    yield trajectory


def langchain(outputs):
    def message(kind, **fields):
        return {"type": kind, "data": {"type": kind, "additional_kwargs": {}, **fields}}

    messages = [message("human", content=TASK)]
    for n, output in enumerate(outputs):
        call = {"type": "tool_call", "id": call_id(n), "name": "bash", "args": ARGS}
        messages.append(message("ai", content="", tool_calls=[call]))
        messages.append(message("tool", content=output, tool_call_id=call_id(n), status="error"))
    yield messages


def converted_call(id, arguments):
    function = {"name": "bash", "arguments": json.dumps(arguments)}
    call = {"id": id, "function": function}
    return {"role": "assistant", "content": [{"type": "tool_call"}], "tool_calls": [call]}


def converted_result(id, output):
    content = [{"type": "tool_output", "text": output}]
    return {"role": "tool", "tool_call_id": id, "content": content, "is_error": True}


def converted(outputs):
    messages = [PROMPT]
    for n, output in enumerate(outputs):
        messages += [converted_call(call_id(n), ARGS), converted_result(call_id(n), output)]
    yield {"items": messages}


def claude_with_redacted_ids(outputs):
    for record in agents.claude_stream(outputs):
        message = record.get("message", {}) | {"id": "REDACTED"}
        yield record | {"uuid": "REDACTED", "message": message}


def claude_with_repeated_records(outputs):
    for record in agents.claude_stream(outputs):
        yield from (record, record)


LOGS = {
    droid: "Droid",
    entire: "Entire",
    openhands: "OpenHands",
    openhands_evaluation: "OpenHands",
    openhands_sdk: "OpenHands SDK",
    opencode_2: "OpenCode",
    atif_2: "ATIF",
    atif_of_claude_code: "ATIF",
    langchain: "messages",
    converted: "messages",
    claude_with_redacted_ids: "stream-json",
    claude_with_repeated_records: "stream-json",
}


@pytest.mark.parametrize("log", LOGS)
def test_each_call_has_its_result_and_error_flag(tmp_path, log):
    (transcript,) = read_log(tmp_path, log(VARIED))
    assert transcript.format == LOGS[log]
    for step, output in zip(steps(transcript), VARIED, strict=True):
        (action,) = step.actions
        assert (json.loads(action.arguments), action.failed) == (ARGS, True)
        assert action.result.startswith(output)


@pytest.mark.parametrize("log", LOGS)
def test_a_loop_is_stopped_and_progress_is_not(scan, log):
    stuck, varied = (scan(lines(log(outputs)), "--json") for outputs in (STUCK, VARIED))
    assert (stuck.code, stuck.err, varied.code, varied.err) == (0, "", 0, "")
    assert [row["stop"] for row in stuck.rows] == [[4]]
    assert [(row["steps"], row["loops"]) for row in varied.rows] == [(5, [])]


@pytest.mark.parametrize("log", [log for log, name in LOGS.items() if name != "stream-json"])
def test_a_value_of_the_wrong_type_gives_a_transcript_or_a_problem(tmp_path, log):
    for records in with_each_value_replaced(list(log(["failed"]))):
        if isinstance(records, list):
            assert read_log(tmp_path, records)


def test_calls_in_separate_messages_are_one_reply_with_their_own_results(tmp_path):
    calls = [converted_call(id, {"command": f"cat {id}"}) for id in "ab"]
    (transcript,) = read_log(
        tmp_path, [[PROMPT, *calls, converted_result("b", "B"), converted_result("a", "A")]]
    )
    (step,) = steps(transcript)
    assert [action.result for action in step.actions] == ["A", "B"]


def test_a_missing_result_among_others_is_not_taken_for_empty(scan):
    messages = [PROMPT, converted_call("a", ARGS), converted_result("a", "Built.")]
    messages += [converted_call(f"b{n}", ARGS) for n in range(8)]
    (row,) = scan(json.dumps(messages), "--json").rows
    assert (row["steps"], row["unjudged_steps"], row["loops"]) == (9, 7, [])


@pytest.mark.parametrize("log", [converted, agents.claude_stream, opencode_2])
def test_results_that_were_cleared_are_not_judged(scan, log):
    (row,) = scan(lines(log(["[Old tool result content cleared]"] * 8)), "--json").rows
    assert (row["unjudged_steps"], row["loops"]) == (7, [])


@pytest.mark.parametrize("body", [{"messages": [PROMPT]}, {"model": "m", "input": TASK}, [PROMPT]])
def test_a_request_without_a_reply_is_not_called_healthy(scan, body):
    done = scan(json.dumps(body))
    assert (done.code, done.out) == (2, "")
    assert "log.jsonl, line 1: has messages, but no reply of a model" in done.err


def test_a_request_without_a_reply_keeps_its_row_among_others_and_is_named(scan):
    done = scan(lines([{"messages": [PROMPT]}, *converted(VARIED)]), "--json")
    assert (done.code, [row["steps"] for row in done.rows]) == (0, [0, 5])
    assert done.err == "log.jsonl, line 1: has messages, but no reply of a model\n"


def test_claudes_outcome_alone_is_named(scan):
    done = scan(json.dumps({"type": "result", "subtype": "success", "session_id": "run"}))
    assert done.code == 2
    assert "looks like stream-json, but has no reply" in done.err


def test_a_list_of_people_in_a_folder_is_skipped(scan, tmp_path):
    (tmp_path / "team.json").write_text(json.dumps({"items": [{"role": "owner"}] * 2}))
    (tmp_path / "run.jsonl").write_text(lines(droid(VARIED)))
    done = scan(None, ".")
    assert (done.code, done.err) == (0, "")
    assert "Skipped team.json" in done.out


@pytest.mark.parametrize(
    ("log", "name"), [(openhands, "{}.json"), (openhands_sdk, "event-{:05}-7be2.json")]
)
def test_a_folder_with_a_file_for_each_event_is_one_log(scan, tmp_path, log, name):
    (tmp_path / "events").mkdir()
    for n, event in enumerate(log(STUCK)):
        (tmp_path / "events" / name.format(n)).write_text(json.dumps(event))
    done = scan(None, ".", "--json")
    assert (done.code, done.err, [row["stop"] for row in done.rows]) == (0, "", [[4]])


def test_an_openhands_delegate_is_a_thread_of_its_own(tmp_path):
    delegate = {"id": 90, "source": "agent", "action": "delegate", "args": {"agent": "Browser"}}
    done = {"id": 91, "source": "agent", "observation": "delegate", "content": "Done."}
    parent, child = read_log(tmp_path, [delegate, *openhands(VARIED), done])
    assert (steps(parent)[0].actions[0].result, len(steps(child))) == ("Done.", 5)


def test_a_codex_sub_agent_is_judged_without_its_parents_history(scan):
    header, *records = codex()
    header["payload"]["subagent_history_start_ordinal"] = len(records) - 9
    numbered = [record | {"ordinal": n} for n, record in enumerate([header, *records])]
    (row,) = scan(lines(numbered), "--json").rows
    assert (row["steps"], row["loops"]) == (2, [])


@pytest.mark.parametrize("time", [None, iso(0)])
@pytest.mark.parametrize(
    "output", ['{"output":"","metadata":{"duration_seconds":60.5}}', "Wall time: 60.5 seconds"]
)
def test_codex_calls_logged_with_their_results_keep_their_duration(tmp_path, output, time):
    header, _, call, result = agents.codex_early(["unused"])
    records = [header, call | {"timestamp": time}, result | {"timestamp": time, "output": output}]
    (transcript,) = read_log(tmp_path, records)
    assert steps(transcript)[0].seconds == 60.5


@pytest.mark.parametrize(("together", "threads", "unjudged"), [(False, 6, 0), (True, 1, 11)])
def test_atif_sub_agents_that_make_the_same_call_are_no_loop(scan, together, threads, unjudged):
    (trajectory,) = agents.atif(STUCK[:1])
    work = [*trajectory["steps"], {"source": "agent", "message": "It does not build."}]
    order = [step for step in work for _ in range(6)] if together else work * 6
    trajectory["steps"] = [step | {"extra": {"is_sidechain": True}} for step in order]
    rows = scan(json.dumps(trajectory), "--json").rows
    assert [(row["unjudged_steps"], row["loops"]) for row in rows] == [(unjudged, [])] * threads


def test_an_exit_code_in_a_file_that_was_read_is_no_failure(tmp_path):
    log = json.dumps(list(agents.gemini_lines(VARIED))).replace('"shell"', '"read_file"')
    (transcript,) = read_log(tmp_path, json.loads(log))
    assert [step.actions[0].failed for step in steps(transcript)] == [False] * 5


def test_cursors_hidden_replies_are_not_taken_for_the_same_reply(scan):
    prompt = {"role": "user", "message": {"content": text("Report the task's result.")}}
    reply = {"role": "assistant", "message": {"content": text("[REDACTED]")}}
    (row,) = scan(lines([prompt, reply] * 12), "--json").rows
    assert (row["unjudged_steps"], row["loops"]) == (11, [])
