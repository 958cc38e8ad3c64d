"""Recognise the format of a file's records, and make transcripts of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from loopguard.scan import opencode_storage
from loopguard.scan.files import JsonRecord, ReadProblem, read_event_folder, read_records
from loopguard.scan.readers import LOG_FORMATS, LogFormat, bodies
from loopguard.scan.transcript import LoggedThread, Threads, Transcript
from loopguard.wire.body import Json, objects

Found = Iterator[Transcript | ReadProblem]

_WRAPPER_FIELDS = ("messages", "events", "history", "items")  # in which a log's records may be
_MAX_HEADERS = 10  # records in such a field before the first that shows the format


def read_transcripts(path: Path) -> Found:
    """Yield the transcripts in a file, and a problem for each part that was not read."""
    if path.name == "events" and path.is_dir():
        records = read_event_folder(path)
    elif opencode_storage.is_storage(path):
        records = opencode_storage.read_storage(path)
    else:
        records = read_records(path)
    return _read(records, str(path), 0)


def _read(records: Iterator[JsonRecord | ReadProblem], path: str, array_line: int) -> Found:
    """Read the records of a file, or the elements of the array on `array_line`."""
    name = f"{path}:{array_line}" if array_line else path
    messages: list[Json] = []  # of one conversation, with a message in each record
    problems: list[ReadProblem] = []
    in_log = False
    for index, record in enumerate(records):
        if isinstance(record, ReadProblem):
            problems.append(record)
            continue
        line, value = record
        own_name = f"{name}[{index}]" if array_line else f"{path}:{line}"
        if isinstance(value, list) and not array_line:
            yield from _read((JsonRecord(line, each) for each in value), path, line)
        elif not isinstance(value, dict):
            problems.append(
                ReadProblem(line, "not a transcript: it is no JSON object", "unrelated")
            )
        elif (log := _format_of([value])) and log.one_record:
            yield from _read_log(log, [value], own_name, line)
        elif log:
            # The rest is this log too. What came before is its header, of kinds that we ignore.
            problems = [problem for problem in problems if problem.kind == "error"]
            yield from _read_log(log, chain([value], _objects(records, problems)), name, array_line)
            in_log = True
        elif log := _format_of(wrapped := _wrapped_records(value)):
            yield from _read_log(log, wrapped, bodies.id_of(value, own_name), line)
        elif bodies.is_message(value) and "messages" not in value:
            messages.append(value)
        elif isinstance(found := bodies.from_body(value, own_name, line), ReadProblem):
            problems.append(found)
        else:
            yield found
    if messages:
        yield bodies.from_messages(messages, name, array_line)
    for problem in dict.fromkeys(problems):
        # Only an agent's log is expected to be still growing.
        cut_short = problem.kind == "unfinished" and not in_log
        yield problem._replace(kind="error") if cut_short else problem


def _wrapped_records(value: Json) -> list[Json]:
    return next(filter(None, (objects(value.get(field)) for field in _WRAPPER_FIELDS)), [])


def _format_of(records: list[Json]) -> LogFormat | None:
    first = records[:_MAX_HEADERS]
    return next((log for record in first for log in LOG_FORMATS if log.matches(record)), None)


def _objects(
    records: Iterator[JsonRecord | ReadProblem], problems: list[ReadProblem]
) -> Iterator[Json]:
    """Yield the records that are objects, and append a problem for each of the others."""
    for record in records:
        if isinstance(record, ReadProblem):
            problems.append(record)
        elif isinstance(record.value, dict):
            yield record.value
        else:
            problems.append(ReadProblem(record.line, "skipped: it is no JSON object"))


def _read_log(log: LogFormat, records: Iterable[Json], default_id: str | int, line: int) -> Found:
    threads: Threads = defaultdict(LoggedThread)
    log.read(records, threads)
    transcripts = [
        thread.transcript(f"{default_id}{name}" if name.startswith("/") else name or default_id)
        for name, thread in threads.items()
    ]
    if not any(transcript.replies for transcript in transcripts):
        yield ReadProblem(line, f"looks like {log.name}, but has no reply of a model", "unrelated")
    yield from (replace(each, format=log.name, line=line) for each in transcripts if each.replies)
