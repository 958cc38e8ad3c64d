import os
import subprocess
from types import SimpleNamespace

import pytest

from loopguard.store import replicas
from loopguard.store.replicas import Liveness, Replica


@pytest.fixture
def watch(monkeypatch):
    """`watch(seconds, beat)` looks at a replica on another machine, that much later."""
    census, clock = Liveness("own"), SimpleNamespace(now=1000)
    monkeypatch.setattr(replicas, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def look(seconds, beat):
        clock.now += seconds
        return census.dead([Replica("far", "elsewhere", "[]", 1, beat)])

    return look


def test_a_replica_that_beats_is_alive_all_through_a_long_stream(watch):
    assert not any(watch(1, beat) for beat in range(3600))


def test_a_silent_replica_is_dead_after_ten_seconds(watch):
    assert [watch(1, 7) for _ in range(12)] == [[]] * 11 + [["far"]]


def test_time_that_we_were_away_counts_against_nobody(watch):
    assert [watch(1, 7), watch(3600, 7), watch(1, 7)] == [[], [], []]


@pytest.mark.skipif(not replicas._machine(), reason="needs /proc")
def test_an_ended_process_of_this_machine_is_dead_at_once():
    with subprocess.Popen(["true"]) as ended:
        pass
    here = replicas._machine()
    seen = [
        Replica("ended", here, "[]", ended.pid, 0),
        Replica("running", here, "[]", os.getpid(), 0),
        Replica("same pid elsewhere", "elsewhere", "[]", ended.pid, 0),
    ]
    assert Liveness("own").dead(seen) == ["ended"]


def test_one_replica_reports_shared_figures_until_it_goes_or_is_no_longer_asked(database):
    with database.write() as connection:

        def asking(*names):
            return [name for name in names if replicas.take_lease(connection, name)]

        for name in "abc":
            replicas.beat(connection, name, "[]")
        assert asking("b", "a", "c", "b") == ["b", "b"]
        replicas.leave(connection, "b")
        assert asking("c", "a") == ["c"]
        for _ in range(replicas._LEASE_BEATS):
            replicas.beat(connection, "c", "[]")
        assert asking("a", "c") == ["a"]
