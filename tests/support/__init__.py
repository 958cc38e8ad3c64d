"""A black-box harness: a scripted provider, the real proxy process, and an agent between them.

    def test_a_stuck_agent_is_stopped(proxy, provider, api):
        provider.always(stuck)
        answers = Agent(proxy, api).run()
        assert answers[-1].action == "final_answer"

The fixtures are in tests/conftest.py.
"""

from .agent import NO_MATCHES, Agent, Answer, at_once, fresh_result
from .apis import APIS, CHAT, GEMINI, KEY, MESSAGES, RESPONSES
from .pacing import filler
from .provider import Provider
from .proxy import ADMIN_TOKEN, Proxy, eventually, loopguard, price_table
from .script import (
    GREP,
    MODEL,
    OPUS_PRICES,
    Call,
    Gate,
    Raw,
    Reply,
    Usage,
    busy,
    defiant,
    new_id,
    obedient,
    stuck,
)

__all__ = [
    "ADMIN_TOKEN", "APIS", "CHAT", "GEMINI", "GREP", "KEY", "MESSAGES", "MODEL", "NO_MATCHES",
    "OPUS_PRICES", "RESPONSES", "Agent", "Answer", "Call", "Gate", "Provider", "Proxy", "Raw",
    "Reply", "Usage", "at_once", "busy", "defiant", "eventually", "filler", "fresh_result",
    "loopguard", "new_id", "obedient", "price_table", "stuck",
]  # fmt: skip
