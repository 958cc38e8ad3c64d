"""The routes that read, run straight on both kinds of database."""

import contextlib
import time
from datetime import UTC, datetime

import pytest

from loopguard.admin import reading, routes
from loopguard.admin.errors import ApiError
from loopguard.config import Settings
from loopguard.store.database import Database
from tests.support.postgres import fresh_database

from . import last_night


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def database(request, tmp_path_factory):
    file = contextlib.nullcontext(tmp_path_factory.mktemp("queries") / "ledger.db")
    with fresh_database() if request.param == "postgres" else file as place:
        last_night.write(place)
        with contextlib.closing(Database(str(place))) as opened:
            yield opened


def get(database, path, **query):
    return routes.call(database, Settings(), "GET", f"/api/{path}", query)


def moment(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ({"limit": 3}, ["dear", "long", "pruned"]),
        ({"since": "1d", "team": "red"}, ["long", "one-second"]),
        ({"until": "3d"}, ["dear", "pruned"]),
        (
            {
                "since": moment(last_night.LAST_NIGHT + 60),
                "until": moment(last_night.LAST_NIGHT + 90),
            },
            ["long"],
        ),
        ({"stopped": "true"}, ["dear"]),
        ({"client": "claude-cli", "model": "big"}, ["long"]),
        ({"q": "ATLAS"}, ["dear"]),
        ({"q": "%"}, []),
        ({"runs": "true"}, ["run-rigged", "run-failed", "run-dead"]),
    ],
)
def test_sessions_are_filtered_and_sorted_by_spend(database, query, ids):
    assert [s["id"] for s in get(database, "sessions", sort="usd", **query)["sessions"]] == ids


def test_paging_by_spend_passes_through_equal_amounts(database):
    ids, cursor = [], ""
    while cursor is not None:
        page = get(database, "sessions", sort="usd", limit=7, cursor=cursor)
        ids, cursor = ids + [session["id"] for session in page["sessions"]], page["next"]
    assert len(ids) == len(set(ids)) == last_night.PAUSED + 7


def test_the_overview_counts_what_it_does_not_list(database):
    overview = get(database, "overview")
    assert (len(overview["attention"]), overview["attention_count"]) == (50, last_night.PAUSED + 3)
    assert get(database, "facets")["team"] == ["=red", "blue", "red"]
    assert get(database, "report/loops") == []


def test_months_and_days_add_up_alike(database):
    months, days = (get(database, "report", by=by) for by in ("month", "month,day"))
    assert [row["month"] for row in months] == sorted({row["day"][:7] for row in days})
    assert sum(row["calls"] for row in months) == sum(row["calls"] for row in days) == 569


@pytest.mark.parametrize("field", ["by", "since", "until", "timezone", "format"])
def test_a_bad_parameter_of_a_report_is_named(database, field):
    with pytest.raises(ApiError) as error:
        get(database, "report", **{field: "nonsense"})
    assert (error.value.status, list(error.value.fields)) == (400, [field])


@pytest.mark.parametrize(("quick_seconds", "results"), [(60, [1, 2]), (-1, [1, 1])])
def test_only_a_slow_result_is_reused(database, monkeypatch, quick_seconds, results):
    monkeypatch.setattr(reading, "_QUICK_SECONDS", quick_seconds)
    monkeypatch.setattr(reading, "_REUSE_FACTOR", 1e12)
    cache, numbers = reading.SlowQueryCache(database), iter([1, 2])
    with database.read() as connection:
        assert [cache.get("key", connection, lambda _: next(numbers)) for _ in range(2)] == results


def test_a_stall_does_not_make_a_quick_sqlite_query_stale(tmp_path):
    def stalled(_):
        time.sleep(0.1)
        return next(numbers)

    with contextlib.closing(Database(str(tmp_path / "ledger.db"))) as database:
        cache, numbers = reading.SlowQueryCache(database), iter([1, 2])
        with database.read() as connection:
            assert [cache.get("key", connection, stalled) for _ in range(2)] == [1, 2]
