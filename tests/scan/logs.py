"""Transcripts of an agent that greps for ever, in the shapes that clients save."""

import json

from loopguard.scan.formats import read_transcripts
from loopguard.steps import Step
from tests.support import GREP, NO_MATCHES, Agent


def body(api, steps=9):
    agent = Agent(None, api)
    for _ in range(steps):
        agent.did(GREP, NO_MATCHES)
    return agent.body()


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def claude_code(steps=9, model="claude-sonnet-4-5", **fields):
    def record(kind, **more):
        return {"type": kind, "sessionId": "s1", "parentUuid": None, **fields, **more}

    records = [
        record("queue-operation", operation="enqueue"),
        record("user", message={"role": "user", "content": "Find it."}),
    ]
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 10_000, "output_tokens": 100}
    for step in range(steps):
        reply = {"id": f"msg_{step}", "role": "assistant", "model": model, "usage": usage}
        call = {"type": "tool_use", "id": f"t{step}", "name": "Bash", "input": GREP.args}
        result = {"type": "tool_result", "tool_use_id": f"t{step}", "content": "(no output)"}
        records += [
            record("assistant", message=reply | {"content": [{"type": "text", "text": "Again."}]}),
            record("assistant", message=reply | {"content": [call]}),
            record("user", message={"role": "user", "content": [result]}),
            record("attachment", attachment={"type": "silent_turn_reminder"}),
        ]
    return records


def codex(steps=9):
    def record(kind, **payload):
        return {"timestamp": "2026-03-09T10:00:00.000Z", "type": kind, "payload": payload}

    task = [{"type": "input_text", "text": "Find it."}]
    records = [
        record("session_meta", id="c1"),
        record("turn_context", model="gpt-5"),
        record("response_item", type="message", role="user", content=task),
    ]
    usage = {"input_tokens": 11_000, "cached_input_tokens": 10_000, "output_tokens": 100}
    script = 'text(await tools.exec_command({"cmd": "grep -rn needle ."}));'
    for step in range(steps):
        call = {"call_id": f"c{step}"}
        output = json.dumps({"chunk_id": f"be5c0{step}", "exit_code": 1, "output": ""})
        records += [
            record("response_item", type="reasoning", encrypted_content="x"),
            record("response_item", type="custom_tool_call", name="exec", input=script, **call),
            record("token_usage_record", usage=usage),
            record("response_item", type="custom_tool_call_output", output=output, **call),
            record("event_msg", type="token_count", info={"last_token_usage": usage}),
        ]
    return records


def steps(transcript):
    return [item for item in transcript.items if isinstance(item, Step)]


def with_each_value_replaced(value):
    yield from (None, 7, "x", [[1]], {"a": []})
    if isinstance(value, dict):
        for key in value:
            yield from (value | {key: new} for new in with_each_value_replaced(value[key]))
    elif isinstance(value, list):
        for at, old in enumerate(value):
            yield from (
                [*value[:at], new, *value[at + 1 :]] for new in with_each_value_replaced(old)
            )


def read_log(folder, records):
    (folder / "log").write_text(lines(records))
    return list(read_transcripts(folder / "log"))
