"""Prepares untrusted text for a judge to read."""

import os


def clip(text: str, limit: int) -> str:
    """Shorten text in the middle, since a result opens with its subject and ends with a verdict."""
    if len(text) <= limit:
        return text
    head = limit // 4
    return f"{text[:head]}\n[{len(text) - limit:,} characters left out]\n{text[head - limit :]}"


def fenced(evidence: str) -> tuple[str, str]:
    """Return a marker that the evidence cannot know, and the evidence between two such lines."""
    fence = f"EVIDENCE-{os.urandom(8).hex()}"
    return fence, f"{fence}\n{evidence}\n{fence}"
