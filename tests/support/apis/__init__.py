"""The four APIs as their providers document them. Nothing here imports the product."""

from .base import KEY, Invalid
from .chat import Chat
from .gemini import Gemini
from .messages import Messages
from .responses import Responses

CHAT, RESPONSES, MESSAGES, GEMINI = APIS = Chat(), Responses(), Messages(), Gemini()

__all__ = ["APIS", "CHAT", "GEMINI", "KEY", "MESSAGES", "RESPONSES", "Invalid"]
