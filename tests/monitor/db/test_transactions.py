"""What a read may rely on, whether or not it is in a transaction."""

import time
from contextlib import suppress

import pytest

from monitor.collectors.settings import TUNED_SETTINGS
from monitor.db.reader import Query
from monitor.errors import QueryFailed
from tests.harness import wait_for

STATE = """SELECT current_setting('transaction_read_only') AS read_only, current_setting('search_path') AS path,
                  current_setting('statement_timeout') AS timeout, current_setting('lock_timeout') AS lock_timeout"""
SAFE = [{"read_only": "on", "path": "pg_catalog, pg_temp", "timeout": "5s", "lock_timeout": "250ms"}]


def own_query(text):
    vars(query := Query("own", dict))["text"] = text
    return query


@pytest.fixture
def server(db, open_runtime):
    return open_runtime(db).handlers["prod"].watcher.target.server


@pytest.mark.parametrize("fails", [False, True])
def test_what_a_read_has_set_is_gone_in_the_next(server, fails):
    with suppress(QueryFailed), server.read() as reader:
        reader.allow(60)
        for name, value in (("search_path", "public"), ("default_transaction_read_only", "off"), ("lock_timeout", "0")):
            reader.run("SELECT set_config(%s, %s, false)", (name, value))
        reader.run("SELECT 1 / %s", (0 if fails else 1,))

    for options in ({}, {"sampling": True}, {"passing": True}):
        with server.read(**options) as reader:
            assert reader.rows(own_query(STATE)) == SAFE


def test_a_failed_attempt_stops_no_later_query(server):
    with server.read() as reader:
        for fail in (lambda: reader.rows(own_query("SELECT 1 / 0")), lambda: reader.run("SELECT 1 / 0")) * 2:
            with pytest.raises(QueryFailed), reader.attempt():
                fail()
            assert reader.rows(own_query(STATE)) == SAFE
        reader.set("work_mem", "99MB")
        with pytest.raises(QueryFailed), reader.attempt():
            reader.run("SELECT 1 / 0")
        assert reader.run("SELECT current_setting('work_mem')") == [("99MB",)]


def test_a_session_that_was_ended_between_two_reads_costs_neither(db, server):
    with server.read() as reader:
        ((pid,),) = reader.run("SELECT pg_backend_pid()")
    db.ask("SELECT pg_terminate_backend(%s)", pid)
    wait_for(lambda: not db.is_connected(pid))

    with server.read() as reader:
        assert reader.rows(own_query(STATE)) == SAFE


def test_our_read_only_session_is_not_taken_for_the_servers_setting(db, watch):
    db.run(f'ALTER DATABASE "{db.name}" SET default_transaction_read_only = on', role="postgres")

    tuned = watch(db).target.history.versions(TUNED_SETTINGS, time.time(), beginning="default_transaction_read_only")

    assert tuned == {f"default_transaction_read_only (database {db.name})": "on"}
