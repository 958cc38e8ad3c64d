"""A set-up before it is saved: the edits to an agent's files, and how to take them back."""

import json
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from loopguard import providers
from loopguard.config.settings import UpstreamSettings
from loopguard.config.validation import validate
from loopguard.local import files, installs
from loopguard.local.formats import KEEP_BYTES, dig, format_of, parse, read_bytes
from loopguard.local.installs import Edit, EditedFile, Install
from loopguard.text import decode

KEY_HEADER = "x-loopguard-key"
# A server can tell these providers by the path and headers of a call.
_IMPLIED = ("openai", "anthropic", "gemini", "chatgpt", "code-assist")


class Destination(NamedTuple):
    """The LoopGuard that an agent is to use."""

    url: str
    local: bool  # it is this user's own, so it can be given upstreams
    bare_paths: bool  # it may have an --upstream, which only paths without a provider reach
    key: str = ""


def is_under(url: str, server: str) -> bool:
    """Whether a URL is a server's own, or a path on it."""
    url, server = (each.replace("//localhost", "//127.0.0.1") for each in (url, server))
    return f"{url}/".startswith(f"{server}/")


class Plan:
    """An agent's module reads its files through this, and says what to set in them.

    An earlier set-up of the agent is taken back first, so a second one starts from the same files.
    """

    def __init__(self, agent: str, destination: Destination) -> None:
        self.destination = destination
        self.install = Install(agent, destination.url, destination.local, destination.key)
        self.notes: list[str] = []
        earlier = installs.find(agent)
        self._earlier = {Path(file.path): file for file in earlier.edited} if earlier else {}
        self._edited: dict[Path, EditedFile] = {}

    def read(self, path: Path) -> dict[str, Any]:
        return parse(path, self._original(path))

    def existed(self, path: Path) -> bool:
        """Whether the file was there before any set-up."""
        return self._original(path) is not None

    def set(self, path: Path, keys: tuple[str, ...], value: Any) -> None:
        if path not in self._edited:
            before = self._original(path)
            self._edited[path] = EditedFile(str(path.absolute()), before, before or b"", [])
            self.install.edited.append(self._edited[path])
        file = self._edited[path]
        old = dig(parse(path, file.after), *keys)
        if old != value:
            file.edits.append(Edit(keys, old, value))
            file.after = with_value(path, file.after, keys, value)

    def add_line(self, script: Path, line: str) -> None:
        """Add a line at the end of a shell script, unless it is there."""
        self.set(script, (line,), True)

    def base_url(self, provider: str, own: object, suffix: str = "", name: str = "") -> str:
        """Return the base URL to give the agent. `own`, the one that it had, becomes the upstream.

        `suffix` is what the agent's base URL adds to the provider's host, such as /v1.
        """
        to, agent = self.destination, self.install.agent
        own = own.strip().rstrip("/") if isinstance(own, str) else ""
        # Under an agent that is set up, the shell has our own URL.
        earlier = installs.original_url(own)
        own = own if earlier is None else earlier
        if own == providers.named(provider).url + suffix:
            own = ""
        if is_under(own, to.url):
            url, own = own, ""
        elif own and to.local:
            validate(UpstreamSettings, {"url": own}, lambda _: f"The base URL of {agent}")
            name = re.sub(r"[^a-z0-9]+", "-", f"{agent}-{name}-{urlsplit(own).netloc}".lower())
            # Clients tell some APIs by the /v1 in a base URL, so it stays where they can see it.
            root = self.install.upstreams[name] = own.removesuffix("/v1")
            url = f"{to.url}/{name}{own.removeprefix(root)}"
            self.notes.append(f"Its base URL, {own}, becomes the upstream /{name}.")
        else:
            bare = to.bare_paths and provider in _IMPLIED
            url = to.url + ("" if bare else f"/{provider}") + suffix
            if own:
                host = urlsplit(own).hostname
                self.notes.append(
                    f"Its calls went to {host}. A team's server chooses the upstream itself, so "
                    "ask its admin whether that is the same one."
                )
        self.install.replaced[url] = own
        return url

    def save_record(self) -> None:
        """Take back any earlier set-up, and record this one. Call this before `write_files`.

        A set-up that then fails can still be undone, and a running server learns its upstreams.
        """
        for earlier in self._earlier.values():
            restore(earlier)
        for file in self.install.edited:
            if self._holds_key(file) and Path(file.path).exists():
                file.mode = Path(file.path).stat().st_mode & 0o777
        installs.save(self.install)

    def write_files(self) -> None:
        for file in self.install.edited:
            mode = files.PRIVATE if self._holds_key(file) else None
            if file.before is None and file.after.startswith(b"#!"):
                mode = files.PRIVATE_PROGRAM
            files.write(Path(file.path), file.after, mode)

    def _holds_key(self, file: EditedFile) -> bool:
        return bool(self.install.key) and self.install.key in decode(file.after, KEEP_BYTES)

    def _original(self, path: Path) -> bytes | None:
        earlier = self._earlier.get(path.absolute())
        return reverted(earlier) if earlier else read_bytes(path)


def own_command(*arguments: str) -> list[str]:
    """Return a command that runs this installation from any folder, with any PATH."""
    script = Path(sys.executable).with_name("loopguard")
    program = [str(script)] if script.exists() else [sys.executable, "-P", "-m", "loopguard"]
    return [*program, *arguments]


def with_value(path: Path, data: bytes, keys: tuple[str, ...], value: Any) -> bytes:
    """Return a file's bytes with one setting changed, or removed if `value` is None."""
    editor, text = format_of(path), decode(data, KEEP_BYTES)
    text = editor.remove(text, keys) if value is None else editor.put(text, keys, value)
    return text.encode(json.detect_encoding(data), KEEP_BYTES)


def reverted(file: EditedFile) -> bytes | None:
    """Return a file without our edits, and with all that were made since. None: no file."""
    path = Path(file.path)
    data = read_bytes(path)
    if data is None or data == file.after:
        return None if data is None else file.before
    original = parse(path, file.before)
    for edit in reversed(file.edits):
        if not still_holds(edit, parse(path, data)):
            continue
        data = with_value(path, data, edit.keys, edit.old)
        for depth in range(len(edit.keys) - 1, 0, -1):
            parent = edit.keys[:depth]
            if dig(parse(path, data), *parent) == {} and dig(original, *parent) is None:
                data = with_value(path, data, parent, None)
    return data


def still_holds(edit: Edit, settings: dict[str, Any]) -> bool:
    """Whether a setting is as we wrote it. A table may have gained keys."""
    now = dig(settings, *edit.keys)
    if isinstance(now, dict) and isinstance(edit.new, dict):
        return all(now.get(key) == value for key, value in edit.new.items())
    return bool(now == edit.new)


def restore(file: EditedFile) -> None:
    """Take our edits out of a file. One that has none is not written, as it may be read-only."""
    path, data = Path(file.path), reverted(file)
    if data is None:
        path.unlink(missing_ok=True)
    elif data != read_bytes(path) or file.mode is not None:
        files.write(path, data, file.mode)
