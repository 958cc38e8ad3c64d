"""Tells the person at an agent why its stream waits, so that the wait does not look like a hang.

Codex and Gemini CLI show the bold heading of the model's latest thought beside their spinner, and
do not add such a heading to the conversation. Other clients would, so they are sent nothing.
"""

from loopguard.guard.flow import Flow
from loopguard.policy.call import PreparedCall
from loopguard.wire.apis.base import ConversationApi

_AFTER_THE_WAIT = "Working"


async def show(flow: Flow, call: PreparedCall, text: str) -> None:
    """Show a line in the agent's terminal. Its stream must have begun, and be between events."""
    api = call.request and call.request.api
    if text == flow.status_line or not call.client.shows_headings:
        return
    if isinstance(api, ConversationApi):
        flow.status_line = text
        # An asterisk in a command could end the heading early, and hide the rest of the command.
        heading = text.replace("*", "\N{ASTERISK OPERATOR}")
        await flow.client.write(api.thought_bytes(flow.path_and_query, f"**{heading}**"))


async def clear(flow: Flow, call: PreparedCall) -> None:
    if flow.status_line:
        await show(flow, call, _AFTER_THE_WAIT)
