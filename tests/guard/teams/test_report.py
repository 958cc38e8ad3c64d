import contextlib
import csv
import json
from datetime import datetime
from types import SimpleNamespace

import pytest

from loopguard.config import ConfigError
from loopguard.store import keys, pruning
from loopguard.store.database import Database
from loopguard.store.records import Call, id_at
from loopguard.store.transaction import transact
from tests.support.postgres import fresh_database

from .team import command

CENT = 10**7
FORMULA = '=HYPERLINK("x"),[bold]y'


def call(moment, cents, team, model, state="settled", **fields):
    began = datetime.fromisoformat(moment).timestamp()
    fields |= {"session_id": f"{team}-run", "team": team, "model": model, "state": state}
    fields |= {"usd": cents * CENT, "input_tokens": 100, "output_tokens": 10}
    return Call(id_at(began), started_at=began, ended_at=began, **fields)


@pytest.fixture(
    scope="module",
    params=[(kind, pruned) for kind in ("sqlite", "postgres") for pruned in ("whole", "pruned")],
    ids="-".join,
)
def ledger(request, tmp_path_factory):
    (kind, pruned), folder = request.param, tmp_path_factory.mktemp("report")
    place = fresh_database() if kind == "postgres" else contextlib.nullcontext(f"{folder}/l.db")
    with place as url, contextlib.closing(Database(url)) as database:
        with database.write() as connection:
            ann = keys.add(connection, "red", "ann")[0].id
        calls = [
            call("2025-03-01T18:29:59.9Z", 100, "red", "big", key_id=ann),
            call("2025-03-01T18:30:00Z", 20, "red", "big", "provisional", key_id=ann, estimated=1),
            call("2025-03-02T10:00:00Z", 3, "blue", "small"),
            call("2025-03-02T10:00:01Z", 0, "blue", FORMULA, unpriced=1),
            call("2025-03-02T10:00:02Z", 0, "blue", "small", "void"),
            call("2025-03-02T10:00:03Z", 999, "blue", "small", "held"),
        ]
        transact(database, lambda book: [book.put_call(each) for each in calls])
        if pruned == "pruned":
            assert pruning.prune_calls(database, 2e9) == 5
        yield SimpleNamespace(database=url, folder=folder, ann=ann)


def sums(ledger, by, *flags):
    rows = json.loads(command(ledger, "report", "--by", by, "--json", *flags))
    return [(row[by], row["usd"]) for row in rows]


def test_spend_is_summed_by_team_key_model_and_session(ledger):
    assert sums(ledger, "team") == [("red", 1.2), ("blue", 0.03)]
    assert sums(ledger, "key") == [(f"ann ({ledger.ann})", 1.2), ("", 0.03)]
    assert sums(ledger, "model") == [("big", 1.2), ("small", 0.03), (FORMULA, 0)]
    assert sums(ledger, "session") == [("red-run", 1.2), ("blue-run", 0.03)]


def test_days_and_dates_are_those_of_the_zone(ledger):
    assert sums(ledger, "day", "--timezone", "utc") == [("2025-03-01", 1.2), ("2025-03-02", 0.03)]
    india = ("--timezone", "Asia/Kolkata")
    assert sums(ledger, "day", *india) == [("2025-03-01", 1), ("2025-03-02", 0.23)]
    assert sums(ledger, "team", "--until", "2025-03-02", *india) == [("red", 1)]
    assert sums(ledger, "team", "--since", "2025-03-02", *india) == [("red", 0.2), ("blue", 0.03)]
    assert sums(ledger, "team", "--since", "7d") == []


def test_estimated_and_unpriced_spend_are_shown_apart(ledger):
    red, blue = json.loads(command(ledger, "report", "--format", "JSON"))
    apart = ("calls", "estimated_usd", "unpriced_calls", "unpriced_tokens")
    assert [[row[name] for name in apart] for row in (red, blue)] == [
        [2, 0.2, 0, 0],
        [2, 0, 1, 110],
    ]
    lines = [line.split() for line in command(ledger, "report").splitlines()]
    assert ["Total", "4", "400", "40", "$1.23", "$0.20", "1"] in lines


def test_a_models_name_stays_text_in_a_table_and_a_spreadsheet(ledger):
    assert FORMULA in command(ledger, "report", "--by", "model")
    rows = csv.DictReader(command(ledger, "report", "--by", "Teams, model", "--csv").splitlines())
    assert [(row["team"], row["model"], row["usd"]) for row in rows] == [
        ("red", "big", "1.2"),
        ("blue", "small", "0.03"),
        ("blue", "'" + FORMULA, "0"),
    ]


@pytest.mark.parametrize(
    ("flag", "value"), [("--by", "colour"), ("--format", "xml"), ("--since", "01/02/2025")]
)
def test_a_bad_flag_is_named(ledger, flag, value):
    with pytest.raises(ConfigError, match=f"{flag}.*{value}"):
        command(ledger, "report", flag, value)
