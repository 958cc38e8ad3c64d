"""Rename tools, put results into a language that no word list knows, and shift their numbers."""

import re

from loopguard.steps import Step, ThreadItem

_CIPHER = str.maketrans(
    "aeioubcdfghjklmnpqrstvwxyzAEIOUBCDFGHJKLMNPQRSTVWXYZ",
    "eiouacdfghjklmnpqrstvwxyzbEIOUACDFGHJKLMNPQRSTVWXYZB",
)
# Media markers, and ids with digits in them, are in no language. Nor are units, as in "12 ms".
_TOKEN = re.compile(r"\[media \w+\]|\d[\d.]* ?(?:ms|s)\b|[A-Za-z0-9]+")
_WORD = re.compile(r"[A-Za-z0-9]+")


def disguise(item: ThreadItem) -> ThreadItem:
    """What a result repeats of its call stays as it is, as it would in a translation."""
    if not isinstance(item, Step):
        return item
    actions = [
        action._replace(
            tool=action.tool.translate(_CIPHER), result=_translate(action.result, action.arguments)
        )
        for action in item.actions
    ]
    return item._replace(actions=tuple(actions))


def _translate(result: str, arguments: str) -> str:
    echoed = {
        word
        for word in _WORD.findall(arguments.replace("\\n", " "))
        if len(word) > 3 or not word.isalpha()
    }

    def replace(match: re.Match[str]) -> str:
        token = match[0]
        if token in echoed or not token.isalnum():
            return token
        if token.isalpha():
            return token.translate(_CIPHER)
        # Small numbers are exit codes and the like, and longer ones may be times.
        return str(int(token) + 1000) if token.isdigit() and 3 <= len(token) <= 6 else token

    return _TOKEN.sub(replace, result)
