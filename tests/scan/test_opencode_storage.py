"""OpenCode 2 keeps messages in the table `session_message`."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.scan.test_log_variants import STUCK, opencode_2

OLDER_TABLES = """
CREATE TABLE part (id, message_id, data);
CREATE TABLE message (id, session_id, time_created, data);
INSERT INTO message VALUES ('msg_0', 'ses_1', 0, '{"role": "assistant"}');
INSERT INTO part VALUES ('prt_0', 'msg_0', '{"type": "text", "text": "Looking."}');
"""


@pytest.mark.parametrize("older_tables", ["", OLDER_TABLES], ids=["new", "upgraded"])
def test_a_session_is_read_once_and_priced(scan, tmp_path, older_tables):
    with closing(sqlite3.connect(tmp_path / "opencode.db")) as database, database:
        database.executescript(
            "CREATE TABLE session_v2 (id);"
            f"CREATE TABLE session_message (id, session_id, type, seq, data);{older_tables}"
        )
        for seq, message in enumerate(next(opencode_2(STUCK))["messages"]):
            row = (message.pop("id"), message.pop("type"), seq, json.dumps(message))
            database.execute("INSERT INTO session_message VALUES (?, 'ses_1', ?, ?, ?)", row)
    done = scan(None, ".", "--json")
    (row,) = done.rows
    assert (done.code, row["id"], row["steps"], row["stop"]) == (0, "ses_1", 8, [4])
    assert row["loops"][0]["saved_usd"] == pytest.approx(2 * 0.0075)
