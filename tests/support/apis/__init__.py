"""The APIs as their providers document them. Nothing here imports the product."""

from .base import KEY, Invalid
from .chat import Chat
from .clouds import Azure, BedrockClaude, VertexClaude, VertexGemini
from .converse import Converse
from .gemini import Gemini
from .messages import Messages
from .ollama import Ollama
from .responses import Responses

CHAT, RESPONSES, MESSAGES, GEMINI = APIS = Chat(), Responses(), Messages(), Gemini()
AZURE, VERTEX_GEMINI, VERTEX_CLAUDE = Azure(), VertexGemini(), VertexClaude()
CONVERSE, BEDROCK_CLAUDE, OLLAMA = Converse(), BedrockClaude(), Ollama()
MORE_APIS = AZURE, VERTEX_GEMINI, VERTEX_CLAUDE, CONVERSE, BEDROCK_CLAUDE, OLLAMA

__all__ = [
    "APIS", "AZURE", "BEDROCK_CLAUDE", "CHAT", "CONVERSE", "GEMINI", "KEY", "MESSAGES", "MORE_APIS",
    "OLLAMA", "RESPONSES", "VERTEX_CLAUDE", "VERTEX_GEMINI", "Invalid",
]  # fmt: skip
