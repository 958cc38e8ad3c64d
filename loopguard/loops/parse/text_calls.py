"""Find the call that a reply writes out, for agents that use no tool-calling API."""

import json
import re

from loopguard.loops.hints import CLIENT
from loopguard.loops.parse.user_messages import is_format_error
from loopguard.steps import Action, Step, ThreadItem, UserMessage

_MAX_LENGTH = 65_536
_FENCE = "```"
_SHELLS = ("bash", "sh", "shell", "zsh", "powershell", "mswea_bash_command")
_CODE = ("", "py", "python")
_REACT = re.compile(
    r"^Action ?\d{0,3}: {0,3}([\w.-]{1,60})\s{0,3}(?:Action ?\d{0,3} Input:)?(.*)",
    re.MULTILINE | re.DOTALL,
)
_FUNCTION = re.compile(r"<function=([\w.-]{1,60})>")
_CLOSING_TAG = re.compile(r"</(\w{1,60})>\Z")
_PARAMETER = re.compile(r"<(\w{1,60})>([^<]*+)</\1>")
_NAME_FIELDS = ("name", "tool", "tool_name", "action", "command", "function")
_ARGUMENT_FIELDS = ("args", "arguments", "action_input", "tool_input", "parameters", "input")
_WRAPPERS = ("command", "action", "use_tool", "tool_call", "function")


def pair_text_calls(items: list[ThreadItem], has_tools: bool = False) -> list[ThreadItem]:
    """Make one step of each call that a reply writes out and the messages that answer it.

    From an agent that has real tools, a command in a reply is advice, and is left as it is.
    """
    if has_tools or any(isinstance(item, Step) and item.actions for item in items):
        return items
    paired: list[ThreadItem] = []
    for item in items:
        last = paired[-1] if paired else None
        if (
            isinstance(last, Step)
            and _is_the_clients(item)
            and (last.actions or text_call(last.text))
        ):
            continue
        if isinstance(item, UserMessage) and isinstance(last, Step) and last.prompt is None:
            action = last.actions[0] if last.actions else text_call(last.text)
            if action and not (last.actions and is_format_error(item.text)):
                answered = action._replace(result=f"{action.result}\n{item.text}".strip())
                seconds = item.seconds if last.seconds is None else last.seconds
                paired[-1] = last._replace(actions=(answered,), seconds=seconds)
                continue
        paired.append(item)
    return paired


def _is_the_clients(item: ThreadItem) -> bool:
    if isinstance(item, UserMessage):
        return item.text.startswith(CLIENT["asides"])
    return isinstance(item, Step) and item.text in CLIENT["acknowledgements"]


def text_call(reply: str) -> Action | None:
    """The reply's one block of commands, or the call that ends it. Several blocks are examples."""
    # In its history, smolagents follows a reply with its own account of the call.
    text = reply.partition("Calling tools:\n[{")[0].strip().removesuffix("<end_code>")
    if len(text) > _MAX_LENGTH:
        return None
    if (start := text.find("<<<<<<< SEARCH")) >= 0:  # aider names the file just above the fence
        lines = [line for line in text[:start].split("\n") if line and not line.startswith(_FENCE)]
        return _action(
            "edit", {"path": "".join(lines[-1:]), "diff": text[start:].rpartition(">>>>>>>")[0]}
        )
    # "</code>" is a stop sequence of smolagents, so a reply may lack it.
    if text.count("<code>") == 1 and not text.partition("</code>")[2]:
        code = text.partition("<code>")[2].removesuffix("</code>")
        return _action("python", {"code": code.strip()})
    if text.count(_FENCE) == 2 and not text.endswith(">"):
        lead, block, _ = text.split(_FENCE)
        language, _, code = block.partition("\n")
        language = language.strip()
        if language in _SHELLS or (language in _CODE and "thought:" in lead.lower()):
            return _in_json(code) or _action("bash", {"command": code.strip()})
        return _in_json(code)
    if text.endswith("</function>") and (function := _FUNCTION.search(text)):
        parts = (part.partition(">") for part in text[function.end() :].split("<parameter=")[1:])
        return _action(function[1], {k: v.partition("</parameter>")[0] for k, _, v in parts})
    if text.endswith(">") and (tag := _CLOSING_TAG.search(text[-64:])):
        return _in_xml(text[: -len(tag[0])], tag[1])
    if "Action" in text and (react := _REACT.search(text)):
        given = react[2].strip()
        if given.startswith("{"):
            return Action(react[1], given, "")
        return _action(react[1], {"input": given})
    return _in_json(text)


def _in_xml(text: str, tool: str) -> Action | None:
    _, opened, body = text.rpartition(f"<{tool}>")
    if not opened:
        return None
    if call := _in_json(body):
        return call
    # A tool's name, such as read_file, tells it from markup.
    if "_" not in tool:
        return None
    fields = dict(_PARAMETER.findall(body))
    if rest := _PARAMETER.sub("", body).strip():
        fields["content" if fields else "input"] = rest
    return _action(tool, fields)


def _in_json(text: str) -> Action | None:
    if not text.lstrip().startswith("{"):
        return None
    try:
        whole = json.loads(text, strict=False)
        if actions := _list_of_actions(whole):
            return actions
        for record in (*map(whole.get, _WRAPPERS), whole):
            if not isinstance(record, dict):
                continue
            names = [name for name in map(record.get, _NAME_FIELDS) if isinstance(name, str)]
            given = [value for value in map(record.get, _ARGUMENT_FIELDS) if value is not None]
            if names and given:
                fields = given[0] if isinstance(given[0], dict) else {"input": given[0]}
                return _action(names[0], fields)
    except (ValueError, RecursionError):
        pass
    return None


def _list_of_actions(reply: dict[str, object]) -> Action | None:
    """Read `{"action": [{"click": {…}}]}` and the like, less the model's notes beside it."""
    for field in ("action", "actions", "commands"):
        value = reply.get(field)
        first = value[0] if isinstance(value, list) and value else value
        if isinstance(first, str) and not any(map(reply.get, _ARGUMENT_FIELDS)):
            return _action(first, {key: given for key, given in reply.items() if key != field})
        if not isinstance(first, dict) or any(map(first.get, _ARGUMENT_FIELDS)):
            continue
        if value not in (first, [first]):
            return _action(field, {"input": value})
        name, given = next(iter(first.items()), ("", None))
        is_named = len(first) == 1 and isinstance(given, dict)
        return _action(name, given) if is_named else _action(field, first)
    return None


def _action(tool: str, fields: object) -> Action:
    return Action(tool, json.dumps(fields), "")
