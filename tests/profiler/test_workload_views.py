from contextlib import closing
from datetime import UTC

import pytest

from monitor.collectors.relations import RELATIONS, RelationSlice, TableCounters
from monitor.config import HistoryConfig
from monitor.db.transactions import OWN_MARK
from monitor.errors import UsageError
from monitor.history.store import HistoryFile
from profiler.workload.activity import DIMENSIONS, read_activity
from profiler.workload.periods import Period
from profiler.workload.statements import compare_statements, list_statements
from profiler.workload.tables import read_table_history
from tests.simulated_workload import DAY, HOUR, START, age, counters, record, session, target_of


@pytest.fixture
def history(tmp_path):
    with closing(HistoryFile(tmp_path / "history.db", HistoryConfig())) as file:
        yield file.of("prod")


@pytest.mark.parametrize("by", DIMENSIONS)
def test_the_stack_adds_up_at_every_point_and_a_gap_is_not_a_zero(history, by):
    crowd = [session(str(n), f"IO:Wait{n}", f"client {n}", f"db{n}") for n in range(1, 13)]
    record(history, START, START + 600, 10, lambda at: [*crowd, *crowd[:1] * 3])
    record(history, START + 1200, START + 1800, 10, lambda at: crowd[:1])
    age(history, START + 1500)

    view = read_activity(target_of(history, 10), Period(START - DAY, START + 1800), by, {})

    assert (view.step, view.series) == (60, [15] * 10 + [None] * 10 + [1] * 10)
    for place, whole in enumerate(view.series):
        assert whole is None or sum(part.series[place] for part in view.parts) == pytest.approx(whole)
    assert (view.sessions, view.parts[0].sessions, view.parts[-1].is_rest) == (8, 2.5, True)
    assert sum(part.share for part in view.parts) == pytest.approx(1)


def test_a_view_can_be_narrowed_to_one_client(history):
    sessions = [session("1", client="web"), session("2", client="cron", query="SELECT 'secret' FROM jobs")]
    record(history, START, START + 60, 1, lambda at: sessions)

    view = read_activity(target_of(history, 1), Period(START, START + 60), "statement", {"client": "cron"})

    assert (view.step, set(view.series)) == (2, {1})
    assert [(part.name, part.text) for part in view.parts] == [("2", "SELECT ? FROM jobs")]


def test_the_list_adds_up_and_leaves_out_our_own_statements(history):
    history.keep_texts(START, {"1": "SELECT a FROM t WHERE b = $1", "9": f"SELECT {OWN_MARK} 1"})
    rows = [counters("1", 10, 5), counters("2", 100, 0.1), counters("3", 1, 1), counters("9", 1, 900)]
    record(history, START, START + 100, 10, lambda at: [session("4", query="VACUUM t")], lambda at: rows)

    listed = list_statements(history, Period(START, START + 100), limit=2)

    assert [(one.object, one.calls, one.mean_ms, one.total_ms) for one in listed.statements] == [
        ("query:1", 100, 5, 500),
        ("query:2", 1000, 0.1, 100),
    ]
    assert listed.statements[0].text == "SELECT a FROM t WHERE b = $1"
    assert (listed.others.calls, listed.total.calls, listed.total.total_ms) == (10, 1110, 610)
    assert [(one.text, one.total_ms, one.calls) for one in listed.unfinished] == [("VACUUM t", 100_000, None)]


@pytest.mark.parametrize("days", [0, 0.5, 3, 20], ids=lambda days: f"after {days} days")
def test_what_got_slower_is_ranked_by_lost_time_and_not_by_weight(history, days):
    deploy = START + 2 * DAY + 1234

    def statements(at):
        is_after = at > deploy + 30
        slowed = counters("1", 10, 85) if is_after else counters("1", 10_000, 0.1)
        rare = counters("6", 1, 8 if is_after else 0.1)
        later = [counters("4", 1, 30), counters("5", 1, 7)] * is_after
        return [slowed, counters("2", 100, 200), counters("3", 10, 3 if is_after else 1), rare, *later]

    record(history, START, START + 60, 60, statements=lambda at: [counters("5", 1, 7)])
    record(history, START + 2 * DAY - 2 * HOUR, START + 2 * DAY + 3 * HOUR, 60, statements=statements)
    age(history, START + 2 * DAY + 3 * HOUR + days * DAY)

    view = compare_statements(history, Period(deploy, START + 2 * DAY + 3 * HOUR))

    first, second, *_ = view.statements
    assert (first.object, first.before.mean_ms, first.mean_ms, first.latest_mean_ms) == ("query:1", 0.1, 85, 85)
    assert first.lost_ms == pytest.approx(first.calls * 84.9)
    assert (second.object, second.is_slower) == ("query:3", False)  # Three times slower, but it hardly matters.
    assert [one.object for one in view.statements if one.is_slower] == ["query:1", "query:6"]
    assert [(one.object, one.before) for one in view.new] == [("query:4", None)]


def test_times_in_a_url_are_utc_in_every_spelling():
    spellings = ("2023-11-14 22:13:20", "2023-11-14T22:13:20Z", "2023-11-14T23:13:20 01:00", "1700000000")

    assert {Period.typed(text, None, 0, zone=UTC).since for text in spellings} == {1_700_000_000}
    with pytest.raises(UsageError, match="not before until"):
        Period.typed("1h", "2h", 0)


@pytest.mark.parametrize("hours", [3, 25, 30])
def test_a_table_that_is_loaded_once_has_the_rate_of_its_step_at_any_age(history, hours):
    loaded = TableCounters("public.t", 1, 0, 0, 0, 60_000, 0, 0, 0, 0, 0, 60_000, None, [])
    history.append(RELATIONS, START + 1000, RelationSlice("shop", 10, (loaded,), ()))
    record(history, START, START + 60, 60)
    age(history, START + hours * HOUR)
    target = target_of(history, 10)
    target.databases = list

    view = read_table_history(target, "shop", "public.t", Period(START, START + HOUR))

    assert [(step.inserted, step.seconds) for step in view.history] == [(60_000, view.step)]
