"""The APIs as their providers document them. Nothing here imports the product."""

from .base import KEY, Invalid
from .chat import Chat
from .clouds import Azure, BedrockClaude, VertexClaude, VertexGemini
from .code_assist import CodeAssist
from .converse import Converse
from .gemini import Gemini
from .interactions import Interactions
from .messages import Messages
from .ollama import Ollama
from .responses import ChatGpt, Responses

CHAT, RESPONSES, MESSAGES, GEMINI = APIS = Chat(), Responses(), Messages(), Gemini()
AZURE, VERTEX_GEMINI, VERTEX_CLAUDE = Azure(), VertexGemini(), VertexClaude()
CONVERSE, BEDROCK_CLAUDE, OLLAMA = Converse(), BedrockClaude(), Ollama()
MORE_APIS = AZURE, VERTEX_GEMINI, VERTEX_CLAUDE, CONVERSE, BEDROCK_CLAUDE, OLLAMA
INTERACTIONS, CODE_ASSIST, CHATGPT = Interactions(), CodeAssist(), ChatGpt()

# The first whose route matches a path serves it.
BY_ROUTE = CODE_ASSIST, CHATGPT, INTERACTIONS, *MORE_APIS, *APIS

__all__ = [
    "APIS", "AZURE", "BEDROCK_CLAUDE", "BY_ROUTE", "CHAT", "CHATGPT", "CODE_ASSIST", "CONVERSE",
    "GEMINI", "INTERACTIONS", "KEY", "MESSAGES", "MORE_APIS", "OLLAMA", "RESPONSES",
    "VERTEX_CLAUDE", "VERTEX_GEMINI", "Invalid",
]  # fmt: skip
