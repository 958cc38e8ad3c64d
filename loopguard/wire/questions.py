"""A question of LoopGuard's own to a model: one system text, one user text, and no tools."""

from loopguard import providers
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.body import Json

OPENAI_MODELS = providers.OPENAI.model_pattern


def question(
    api: ConversationApi, model: str, system: str, user: str, limit: int
) -> tuple[str, Json]:
    return api.question(model, system, user, limit)
