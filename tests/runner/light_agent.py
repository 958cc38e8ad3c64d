"""An agent without an SDK, which starts in a fiftieth of the time. Options are variables."""

import json
import os
import sys

from bare_http import post

TOOL = {"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}


def ask(messages, **more):
    body = {"model": os.environ["MODEL"], "messages": messages, **more}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    reply = post(url, body, {"authorization": "Bearer agents-own-key"})
    return json.loads(reply)["choices"][0]["message"]


messages = [{"role": "user", "content": os.environ["LOOPGUARD_PROMPT"] or "Work."}]
for _ in range(int(os.environ.get("TURNS", 50))):
    if os.environ.get("TASK_LIST"):  # no tools and no history
        plan = ask(messages)["content"]
        if "finished" in plan:
            break
        messages[0]["content"] += f"\nYour last plan:\n{plan}\nWrite the new task list."
        continue
    messages.append(message := ask(messages, tools=[TOOL]))
    if not message.get("tool_calls"):
        break
    import subprocess  # most starts run no tool

    for call in message["tool_calls"]:
        command = json.loads(call["function"]["arguments"])["command"]
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        result = f"{done.stdout}{done.stderr}Exit code {done.returncode}"
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
sys.exit(int(os.environ.get("EXIT", 0)))
