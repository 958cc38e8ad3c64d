"""A small coding agent on the OpenAI SDK. It runs whatever commands its model asks for.

It knows nothing of LoopGuard: the SDK reads OPENAI_BASE_URL, which `loopguard run` sets.
"""

import json
import os
import subprocess
import sys

import openai

BASH = {
    "name": "bash",
    "description": "Run a shell command, and return what it printed.",
    "parameters": {
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
    },
}


def bash(command: str) -> str:
    done = subprocess.run(command, shell=True, capture_output=True, text=True, errors="replace")
    return f"{done.stdout}{done.stderr}"[-4000:] + f"\nExit code {done.returncode}"


def main(prompt: str) -> None:
    client = openai.OpenAI()
    messages = [{"role": "user", "content": prompt}]
    while True:
        reply = client.chat.completions.create(
            model=os.environ.get("MODEL", "gpt-5.4-mini"),
            messages=messages,
            tools=[{"type": "function", "function": BASH}],
        )
        message = reply.choices[0].message
        if not message.tool_calls:
            print(message.content)
            return
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = bash(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


if __name__ == "__main__":
    main(sys.argv[1])
