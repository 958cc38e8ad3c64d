"""Read OpenCode's own storage as the messages that its export has.

It is a SQLite database. Older versions kept a JSON file for each message and for each part.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from loopguard.scan.files import JsonRecord, ReadProblem, read_records
from loopguard.wire.body import loads, obj

Records = Iterator[JsonRecord | ReadProblem]

_COUNT_OLDER = "SELECT session_id, count(*) FROM message GROUP BY 1"
_COUNT_NEWER = (
    "SELECT session_id, count(*) FROM session_message"
    " WHERE type IN ('user', 'assistant') GROUP BY 1"
)


def is_storage(path: Path) -> bool:
    """Whether this is a database, or the folder of one session's messages."""
    return path.suffix == ".db" or path.is_dir()


def session_folder(file: Path) -> Path | None:
    """Return the folder `message/ses_*` that a file is in, if it is in one."""
    folder = file.absolute().parent
    return file.parent if folder.match("message/ses_*") and file.suffix == ".json" else None


def is_part(file: Path) -> bool:
    """Whether the file is a part of a message, and so is read with its session."""
    roots = file.absolute().parents[2:4] if file.match("msg_*/prt_*.json") else ()
    return any((root / "message").is_dir() for root in roots)


def read_storage(path: Path) -> Records:
    return _read_folder(path) if path.is_dir() else _read_database(path)


def _read_folder(session: Path) -> Records:
    session = session.absolute()
    parts = session.parent.parent / "part"
    if (parts / session.name).is_dir():  # the oldest layout has a folder for each session
        parts /= session.name
    for message in sorted(session.glob("*.json")):
        values = []
        for file in (message, *sorted((parts / message.stem).glob("*.json"))):
            record = next(read_records(file), ReadProblem(0, "is empty"))
            if isinstance(record, ReadProblem):
                yield ReadProblem(0, f"{file.name}: {record.message}")
            values.append(record.value if isinstance(record, JsonRecord) else {})
        yield JsonRecord(0, {"info": values[0], "parts": values[1:]})


def _read_database(path: Path) -> Records:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            has_older, has_newer = tables >= {"message", "part"}, "session_message" in tables
            if not (tables & {"session", "session_v2"} and (has_older or has_newer)):
                yield ReadProblem(0, "is a database, but not OpenCode's", "unrelated")
                return
            older = dict(database.execute(_COUNT_OLDER)) if has_older else {}
            newer = dict(database.execute(_COUNT_NEWER)) if has_newer else {}
            # An upgrade leaves a session in both tables. The one in use has more of it.
            for session in sorted(older | newer, key=str):
                is_newer = newer.get(session, 0) > older.get(session, 0)
                yield from (_newer_messages if is_newer else _older_messages)(database, session)
    except sqlite3.Error as error:
        yield ReadProblem(0, f"cannot be read as OpenCode's database: {error}")


def _newer_messages(database: sqlite3.Connection, session: str) -> Records:
    messages = (
        "SELECT id, type, CAST(data AS BLOB) FROM session_message WHERE session_id = ? ORDER BY seq"
    )
    for id, kind, data in database.execute(messages, (session,)):
        yield JsonRecord(
            0, obj(loads(data or b"")) | {"id": id, "type": kind, "sessionID": session}
        )


def _older_messages(database: sqlite3.Connection, session: str) -> Records:
    messages = (
        "SELECT id, CAST(data AS BLOB) FROM message WHERE session_id = ? ORDER BY time_created, id"
    )
    parts = "SELECT CAST(data AS BLOB) FROM part WHERE message_id = ? ORDER BY id"
    for id, data in database.execute(messages, (session,)):
        info = obj(loads(data or b"")) | {"id": id, "sessionID": session}
        found = [loads(part or b"") for (part,) in database.execute(parts, (id,))]
        yield JsonRecord(0, {"info": info, "parts": found})
