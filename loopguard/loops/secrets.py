"""Mask credentials in text that is stored or shown."""

import re

_KEY = re.compile(r"\b(?:sk-|ghp_|AKIA|AIza)[\w-]{8,}")


def mask_secrets(text: str) -> str:
    return _KEY.sub("***", text)
