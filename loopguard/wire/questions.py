"""A question of LoopGuard's own to a model: one system text, one user text, and no tools."""

import re

from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.apis.gemini import GEMINI
from loopguard.wire.apis.openai_responses import RESPONSES
from loopguard.wire.body import Json

OPENAI_MODELS = r"gpt-\d|o\d|codex-"


def question(
    api: ConversationApi, model: str, system: str, user: str, limit: int
) -> tuple[str, Json]:
    """The route, which follows the API's version, and the body. `limit` is in output tokens."""
    messages = [{"role": "user", "content": user}]
    if api is GEMINI:
        return f"/models/{model}:generateContent", {
            "systemInstruction": {"parts": [{"text": system}]},
            "contents": [{"role": "user", "parts": [{"text": user}]}],
            "generationConfig": {"maxOutputTokens": limit},
        }
    if api is MESSAGES:
        body = {"system": system, "messages": messages, "max_tokens": limit}
        return "/messages", {"model": model, **body}
    if api is RESPONSES:
        body = {"instructions": system, "input": messages, "max_output_tokens": limit}
        return "/responses", {"model": model, "store": False, **body}
    # OpenAI's newer models refuse the old name, and some other hosts the new one.
    field = "max_completion_tokens" if re.match(OPENAI_MODELS, model) else "max_tokens"
    messages.insert(0, {"role": "system", "content": system})
    return "/chat/completions", {"model": model, "messages": messages, field: limit}
