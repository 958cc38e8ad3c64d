"""One run in each agent's format: a prompt, then the same failing command for each output.

Each call takes two seconds, and each reply uses 11,000 input tokens and 100 output tokens.
"""

import json
from datetime import UTC, datetime

TASK = "Fix the build."
ARGS = {"command": "make all"}
MODEL = "claude-sonnet-4-5"
START = 1_780_000_000


def seconds(step, done=False):
    return START + 2 * (step + done)


def ms(step, done=False):
    return 1000 * seconds(step, done)


def iso(step, done=False):
    return datetime.fromtimestamp(seconds(step, done), UTC).isoformat().replace("+00:00", "Z")


def call_id(step):
    return f"call_Zk3Qw8Rt5Yb{step}"


def claude_stream(outputs, session="run"):
    yield {"type": "system", "subtype": "init", "session_id": session, "tools": ["Bash"]}
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 10_000, "output_tokens": 100}
    for n, output in enumerate(outputs):
        call = {"type": "tool_use", "id": call_id(n), "name": "Bash", "input": ARGS}
        result = {"type": "tool_result", "tool_use_id": call_id(n), "content": output}
        reply = {"id": f"m{n}", "model": MODEL, "content": [call], "usage": usage}
        answer = {"content": [result | {"is_error": True}]}
        yield {"type": "assistant", "session_id": session, "timestamp": iso(n), "message": reply}
        yield {"type": "user", "session_id": session, "timestamp": iso(n, 1), "message": answer}
    yield {"type": "result", "subtype": "success", "session_id": session}


def codex_early(outputs):
    yield {"id": "run", "timestamp": iso(0), "instructions": None}
    yield {"record_type": "state"}
    for n, output in enumerate(outputs):
        call = {"call_id": call_id(n)}
        wrapped = json.dumps({"output": output, "metadata": {"exit_code": 2}})
        yield {"type": "function_call", "name": "shell", "arguments": json.dumps(ARGS), **call}
        yield {"type": "function_call_output", "output": wrapped, **call}


def codex_exec(outputs):
    yield {"type": "thread.started", "thread_id": "run"}
    yield {"type": "turn.started"}
    for n, output in enumerate(outputs):
        item = {"id": f"item_{n}", "type": "command_execution", **ARGS}
        yield {"type": "item.started", "item": item}
        yield {
            "type": "item.completed",
            "item": item | {"aggregated_output": output, "exit_code": 2},
        }


def codex_exec_early(outputs):
    yield {"prompt": TASK}
    for n, output in enumerate(outputs):
        begin = {"type": "exec_command_begin", "call_id": call_id(n), **ARGS}
        yield {"id": "0", "msg": begin}
        yield {
            "id": "0",
            "msg": begin | {"type": "exec_command_end", "stderr": output, "exit_code": 2},
        }


def copilot(outputs):
    yield {"type": "session.start", "data": {"sessionId": "run"}}
    yield {"type": "user.message", "data": {"content": TASK}}
    for n, output in enumerate(outputs):
        call = {"toolCallId": call_id(n), "arguments": ARGS}
        reply = {"content": "", "toolRequests": [call | {"name": "bash"}]}
        result = {
            "success": True,
            "result": {"content": f"{output}\n<shellId: 4 completed with exit code 2>"},
        }
        yield {"type": "assistant.message", "timestamp": iso(n), "data": reply}
        yield {"type": "tool.execution_start", "data": call | {"toolName": "bash"}}
        yield {"type": "tool.execution_complete", "timestamp": iso(n, 1), "data": call | result}


def cursor_stream(outputs):
    yield {"type": "user", "session_id": "run", "message": {"role": "user", "content": TASK}}
    for n, output in enumerate(outputs):
        event = {"type": "tool_call", "call_id": call_id(n), "session_id": "run"}
        call = {"args": ARGS | {"toolCallId": call_id(n)}}
        done = call | {"result": {"failure": {"stderr": output, "executionTime": 2000 + n}}}
        for subtype, body in ("started", call), ("completed", done):
            time = ms(n, body is done)
            yield event | {
                "subtype": subtype,
                "tool_call": {"shellToolCall": body},
                "timestamp_ms": time,
            }


def _function_response(n, output):
    response = {"output": f"Output: {output}\nExit Code: 2"}
    return {"functionResponse": {"id": call_id(n), "name": "shell", "response": response}}


def gemini_lines(outputs):
    yield {"sessionId": "run", "projectHash": "ab12"}
    yield {"$set": {"messages": [{"id": "u", "type": "user", "content": [{"text": TASK}]}]}}
    tokens = {"input": 11_000, "cached": 10_000, "output": 60, "thoughts": 40}
    for n, output in enumerate(outputs):
        reply = {"id": f"g{n}", "type": "gemini", "timestamp": iso(n), "content": ""}
        result = [_function_response(n, output)]
        call = {"id": call_id(n), "name": "shell", "args": ARGS, "timestamp": iso(n, 1)}
        yield reply
        yield {"$set": {"lastUpdated": iso(n)}}
        yield reply | {
            "model": "gemini-2.5-pro",
            "tokens": tokens,
            "toolCalls": [call | {"result": result}],
        }
        yield {"id": f"u{n}", "type": "user", "content": result}


def gemini_document(outputs):
    header, *records = gemini_lines(outputs)
    yield header | {"messages": [record for record in records if "toolCalls" in record]}


def gemini_stream(outputs):
    yield {"type": "init", "session_id": "run"}
    for n, output in enumerate(outputs):
        call = {"tool_id": call_id(n), "tool_name": "run_shell_command", "parameters": ARGS}
        result = {"tool_id": call_id(n), "status": "error", "output": output}
        yield {"type": "tool_use", "timestamp": iso(n), **call}
        yield {"type": "tool_result", "timestamp": iso(n, 1), **result}


def qwen(outputs):
    def record(kind, time, part, **more):
        message = {"role": "model" if kind == "assistant" else "user", "parts": [part]}
        return {
            "sessionId": "run",
            "parentUuid": None,
            "type": kind,
            "timestamp": time,
            "message": message,
            **more,
        }

    yield record("user", iso(0), {"text": TASK})
    usage = {"promptTokenCount": 11_000, "candidatesTokenCount": 100}
    for n, output in enumerate(outputs):
        call = {"functionCall": {"id": call_id(n), "name": "shell", "args": ARGS}}
        yield record("assistant", iso(n), call, model="qwen3-coder-plus", usageMetadata=usage)
        yield {"sessionId": "run", "type": "system", "subtype": "ui_telemetry"}
        yield record("tool_result", iso(n, 1), _function_response(n, output))


def opencode_export(outputs):
    prompt = {"id": "msg_0", "sessionID": "run", "role": "user"}
    messages = [{"info": prompt, "parts": [{"type": "text", "text": TASK}]}]
    tokens = {"input": 1000, "output": 100, "cache": {"read": 10_000, "write": 0}}
    for n, output in enumerate(outputs):
        info = prompt | {"id": f"msg_{n + 1}", "role": "assistant", "modelID": MODEL}
        state = {"status": "completed", "input": ARGS, "output": output, "metadata": {"exit": 2}}
        state["time"] = {"start": ms(n), "end": ms(n, 1)}
        call = {"type": "tool", "tool": "bash", "callID": call_id(n), "state": state}
        parts = [{"type": "step-start"}, call, {"type": "step-finish", "tokens": tokens}]
        messages.append({"info": info | {"providerID": "anthropic"}, "parts": parts})
    yield {"info": {"id": "run", "title": TASK}, "messages": messages}


def opencode_events(outputs):
    for message in next(opencode_export(outputs))["messages"][1:]:
        for part in message["parts"]:
            part["messageID"] = message["info"]["id"]
            yield {"type": "event", "sessionID": "run", "part": part}


def pi(outputs):
    yield {"type": "session", "version": 3, "id": "run", "cwd": "/shop"}
    yield {"type": "message", "message": {"role": "user", "content": TASK}}
    usage = {"input": 1000, "cacheRead": 10_000, "output": 100}
    for n, output in enumerate(outputs):
        call = {"type": "toolCall", "id": call_id(n), "name": "bash", "arguments": ARGS}
        reply = {"role": "assistant", "content": [call], "model": MODEL, "usage": usage}
        result = {"role": "toolResult", "toolCallId": call_id(n), "isError": True}
        result["content"] = [{"type": "text", "text": output}]
        yield {"type": "message", "timestamp": iso(n), "message": reply}
        yield {"type": "message", "timestamp": iso(n, 1), "message": result}


def pydantic_ai(outputs):
    messages = [{"kind": "request", "parts": [{"part_kind": "user-prompt", "content": TASK}]}]
    reply = {"kind": "response", "usage": {"input_tokens": 11_000, "output_tokens": 100}}
    for n, output in enumerate(outputs):
        tool = {"tool_name": "bash", "tool_call_id": call_id(n)}
        call = tool | {"part_kind": "tool-call", "args": json.dumps(ARGS)}
        result = tool | {"part_kind": "retry-prompt", "content": output, "timestamp": iso(n, 1)}
        messages.append(reply | {"timestamp": iso(n), "parts": [call]})
        messages.append({"kind": "request", "parts": [result]})
    yield messages


def atif(outputs):
    steps = [{"source": "user", "message": TASK}]
    reply = {"source": "agent", "metrics": {"prompt_tokens": 11_000, "completion_tokens": 100}}
    for n, output in enumerate(outputs):
        call = {"tool_call_id": call_id(n), "function_name": "bash", "arguments": ARGS}
        result = {"source_call_id": call_id(n), "content": output, "extra": {"exit_code": 2}}
        observation = {"results": [result]}
        steps.append(
            reply | {"timestamp": iso(n), "tool_calls": [call], "observation": observation}
        )
    yield {"schema_version": "ATIF-v1.6", "session_id": "run", "steps": steps}


def swe_agent(outputs):
    step = {"thought": "Build it.", "action": "make all\n", "execution_time": 2.0}
    yield {"trajectory": [step | {"observation": output} for output in outputs], "history": []}


def mini_swe_agent(outputs):
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": TASK}]
    response = {"model": MODEL, "usage": {"prompt_tokens": 11_000, "completion_tokens": 100}}
    for n, output in enumerate(outputs):
        call = {"id": call_id(n), "function": {"name": "bash", "arguments": json.dumps(ARGS)}}
        extra = {"timestamp": seconds(n), "response": response}
        messages.append({"role": "assistant", "tool_calls": [call], "extra": extra})
        extra = {"timestamp": seconds(n, 1), "returncode": 2}
        messages.append(
            {"role": "tool", "tool_call_id": call_id(n), "content": output, "extra": extra}
        )
    messages.append({"role": "exit", "content": ""})
    yield {"trajectory_format": "mini-swe-agent-1.1", "instance_id": "run", "messages": messages}
