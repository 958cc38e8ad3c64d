"""Tell what each record of a file is, and make transcripts of them."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from loopguard.scan.bodies import NoTranscript, from_body, from_messages, is_message
from loopguard.scan.claude_code import ClaudeCodeLog
from loopguard.scan.codex import CodexLog
from loopguard.scan.files import Damage, Record, read_records
from loopguard.scan.transcript import Transcript


class Foreign(Damage):
    """Good JSON of another kind, which is no surprise in a folder."""


def read_transcripts(path: Path) -> Iterator[Transcript | Damage]:
    logs = (ClaudeCodeLog(), CodexLog())
    in_log = False
    messages: list[Any] = []  # of a file that is one conversation, a message to a line
    for record in read_records(path):
        if isinstance(record, Damage):
            yield record
            continue
        is_array = isinstance(record.value, list)
        if is_array and any(map(is_message, record.value)):
            yield _read(from_messages, record.value, _name(path, record), record.line)
            continue
        for index, value in enumerate(record.value if is_array else [record.value]):
            if not isinstance(value, dict):
                yield Foreign(record.line, "not a transcript: it is no JSON object")
            elif log := next((log for log in logs if log.owns(value)), None):
                in_log = True
                log.add(value)
            elif is_message(value) and "messages" not in value:
                messages.append(value)
            elif not (in_log and "type" in value):  # clients keep adding kinds of record
                name = _name(path, record) + (f"[{index}]" if is_array else "")
                yield _read(from_body, value, name, record.line)
    if messages:
        yield _read(from_messages, messages, str(path), 0)
    for log in logs:
        yield from log.transcripts(str(path))


def _read(
    reader: Callable[[Any, str, int], Transcript], value: Any, name: str, line: int
) -> Transcript | Damage:
    try:
        return reader(value, name, line)
    except NoTranscript as error:
        return Foreign(line, str(error))


def _name(path: Path, record: Record) -> str:
    return f"{path}:{record.line}"
