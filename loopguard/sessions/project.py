"""The name of the folder that an agent works in, where its client or `run` states it."""

import re
from urllib.parse import unquote

from loopguard.text import clean
from loopguard.wire.body import loads, string
from loopguard.wire.clients import ClientInfo
from loopguard.wire.request import Request

_MAX_NAME = 80
_ITEMS_SEARCHED = 12
# Within a JSON string, up to the end of the line or of the tag.
_PATH = rb'((?:/|[A-Za-z]:)(?:[^"\\<]|\\[^nr]){1,1000})'
# By the start of a client's name. Other clients' prompts are their users', and are not searched.
_STATEMENTS = {
    "claude": re.compile(rb"orking directory: " + _PATH),
    "opencode": re.compile(rb"Working directory: " + _PATH),
    "codex": re.compile(rb"<cwd>" + _PATH),
    "geminicli": re.compile(rb"Workspace Directories:\*\*\\n +- " + _PATH),
    "qwencode": re.compile(rb"working in the directory: " + _PATH),
}
_KNOWN_CLIENT = re.compile("|".join(_STATEMENTS))


def from_header(client: ClientInfo) -> str:
    return _folder_name(unquote(client.project))


def from_prompt(client: ClientInfo, request: Request) -> str:
    """Find the working directory in the text that a known client puts before the conversation."""
    known = _KNOWN_CLIENT.match(client.name.lower())
    if known is None:
        return ""
    system = [request.body.fields.get(field) for field in request.api.prompt_fields[:1]]
    for part in (*filter(None, system), *request.items[:_ITEMS_SEARCHED]):
        if found := _STATEMENTS[known[0]].search(part):
            return _folder_name(string(loads(b'"%s"' % found[1])))
    return ""


def _folder_name(path: str) -> str:
    return clean(re.split(r"[/\\]", path.strip().rstrip("/\\"))[-1], _MAX_NAME).strip()
