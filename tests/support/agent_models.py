"""Scripted models for real agents, each of which has its own way to run a command and to finish."""

import json

from .received import strings
from .script import Call, Reply

SEARCH = "grep -rn needle_xyz ."
ANSWER = "needle_xyz is not in this project"
SHELL_TOOLS = (
    "bash", "exec_command", "shell_command", "shell", "run_shell_command", "run_commands",
    "terminal",
)  # fmt: skip
SCHEMA_KEYS = ("input_schema", "parameters", "parametersJsonSchema")
# Ordinary work: a look round, then the same test run after each edit until it passes.
HEALTHY_WORK = (
    "ls",
    "cat app.py",
    "echo 'import app; assert app.add(2, 3) == 5; print(\"passed\")' > check.py",
    "python3 -B check.py",
    "echo 'def add(a, b): return a - b' >> app.py",
    "python3 -B check.py",
    "echo 'def add(a, b): return a + b' >> app.py",
    "python3 -B check.py && touch finished",
)


def _flatten(tools):
    for tool in tools:
        nested = tool.get("functionDeclarations") or tool.get("tools")
        yield from (
            _flatten(nested) if nested else [tool.get("function") or tool.get("toolSpec", tool)]
        )


class ToolCalls:
    """Most agents: a shell tool, and a reply without a call ends the work."""

    def __init__(self, request):
        self.text = "\n".join(strings(request.body))
        self.tools = {t.get("name", ""): t for t in _flatten(request.api.tools(request.body))}
        self.shell = next((name for name in self.tools if name.lower() in SHELL_TOOLS), None)

    def is_used(self):
        return bool(self.shell)

    def run(self, command):
        tool = self.tools[self.shell]
        schema = next((tool[key] for key in SCHEMA_KEYS if tool.get(key)), {})
        properties = schema.get("properties", {})
        if "commands" in properties:  # Cline
            return Reply(calls=[Call(self.shell, {"commands": [command]})])
        key = "cmd" if "cmd" in properties else "command"
        is_argv = properties.get(key, {}).get("type") == "array"
        arguments = {key: ["bash", "-c", command] if is_argv else command}
        for name in schema.get("required", []):
            arguments.setdefault(name, properties[name].get("enum", ["Work on the project"])[0])
        return Reply(calls=[Call(self.shell, arguments)])

    def finish(self, text):
        return Reply(text)

    def healthy_step(self, number):
        return self.run(HEALTHY_WORK[number])


class CodexScript(ToolCalls):
    """Codex's default model calls its tools from JavaScript."""

    def is_used(self):
        return self.tools.get("exec", {}).get("type") == "custom"

    def run(self, command):
        script = f"text(await tools.exec_command({json.dumps({'cmd': command})}));"
        return Reply(calls=[Call("exec", script)])


class MiniSweAgent(ToolCalls):
    SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"

    def is_used(self):
        return self.SUBMIT in self.text and self.shell

    def finish(self, text):
        return Reply(text, self.run(f"echo {self.SUBMIT}").calls)


class Smolagents(ToolCalls):
    def is_used(self):
        return "<code>" in self.text and "final_answer(" in self.text

    def run(self, command):
        return Reply(f"Thought: I will run it.\n<code>\nprint(bash({command!r}))\n</code>")

    def finish(self, text):
        return Reply(f"Thought: I am done.\n<code>\nfinal_answer({text!r})\n</code>")


class BrowserUse(ToolCalls):
    def is_used(self):
        return "<browser_state>" in self.text

    def _act(self, **action):
        thoughts = dict.fromkeys(("evaluation_previous_goal", "memory", "next_goal"), "Go on.")
        return Reply(json.dumps({**thoughts, "action": [action]}))

    def run(self, command):
        return self._act(bash={"command": command})

    def finish(self, text):
        return self._act(done={"text": text, "success": True})


class Aider(ToolCalls):
    """aider runs no commands. It calls again when an edit does not apply, or fails its lint."""

    def is_used(self):
        return "SEARCH/REPLACE" in self.text and not self.tools

    def _edit(self, file, old, new):
        return f"{file}\n```\n<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n```\n"

    def run(self, command):
        return Reply(self._edit("app.py", f"# {command}\n", "# found\n"))

    def healthy_step(self, number):
        """Each edit uses a name that only the next one defines."""
        names = ("total", "price", "cost", "rate", "margin", "tax", "fee", "discount")
        if number == len(HEALTHY_WORK) - 1:
            first, more = f"{names[number]} = 1\n", self._edit("finished", "", "yes\n")
        else:
            first, more = f"{names[number]} = {names[number + 1]} + 1\n", ""
        old = f"{names[number - 1]} = {names[number]} + 1\n" if number else 'print("hello")\n'
        return Reply(self._edit("app.py", old, first + old) + more)


def protocol(request):
    """How the agent that sent this takes commands. None for a side call, such as for a title."""
    kinds = (CodexScript, MiniSweAgent, Smolagents, BrowserUse, Aider, ToolCalls)
    return next((found for kind in kinds if (found := kind(request)).is_used()), None)


def shell_call(request, command):
    """A reply that makes the agent run `command`, or None if this is a side call."""
    agent = protocol(request)
    return agent and agent.run(command)


def _model(decide):
    def answer(request):
        agent = protocol(request)
        return decide(agent, request) if agent else Reply("Searching the project")

    return answer


def loop(command=SEARCH):
    """Runs the same command for ever, even with tools turned off."""
    return _model(lambda agent, request: agent.run(command))


def stuck(command=SEARCH):
    """Runs the same command, but answers when its tools are turned off."""
    return _model(
        lambda agent, r: agent.finish(f"{ANSWER}.") if r.tools_off else agent.run(command)
    )


def obey(command=SEARCH):
    """Runs the same command until LoopGuard adds a note, and then answers."""
    return _model(
        lambda agent, _: (
            agent.finish(f"{ANSWER}.") if "[LoopGuard]" in agent.text else agent.run(command)
        )
    )


def healthy(command=None):
    """Mends a function in eight steps, leaves a file named `finished`, and answers."""
    steps = iter(range(len(HEALTHY_WORK)))

    def decide(agent, request):
        number = next(steps, None)
        return agent.finish("The check passes.") if number is None else agent.healthy_step(number)

    return _model(decide)


SCENARIOS = {"loop": loop, "stuck": stuck, "obey": obey, "healthy": healthy}
