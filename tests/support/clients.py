"""Agents that identify themselves as the real clients do."""

import json

from .agent import Agent
from .apis import CHAT, MESSAGES, RESPONSES


def claude_code(server, session, subagent=None, kind=None, **options):
    headers = {
        "user-agent": "claude-cli/2.1.0 (external, cli)",
        "x-claude-code-session-id": session,
    }
    if subagent:
        headers["x-claude-code-agent-id"] = subagent
    if kind:
        headers["x-claude-code-request-class"] = kind
    return Agent(server, MESSAGES, session=None, headers=headers, **options)


def codex(server, session, subagent=None, kind="turn", **options):
    turn = {"session_id": session, "thread_id": subagent or session, "request_kind": kind}
    headers = {
        "user-agent": "codex_exec/0.177.0 (Linux; x86_64)",
        "originator": "codex_exec",
        "session-id": session,
        "thread-id": subagent or session,
        "x-codex-turn-metadata": json.dumps(turn),
    }
    if subagent:
        headers |= {"x-codex-parent-thread-id": session, "x-openai-subagent": "spawn"}
    return Agent(server, RESPONSES, session=None, headers=headers, **options)


def opencode(server, session, subagent=None, **options):
    own = subagent or session
    headers = {"user-agent": "opencode/1.19.0", "x-opencode-session-id": own, "x-session-id": own}
    if subagent:
        headers["x-parent-session-id"] = session
    return Agent(server, CHAT, session=None, headers=headers, **options)


CLIENTS = [claude_code, codex, opencode]
