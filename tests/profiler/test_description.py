import time
from contextlib import closing, suppress

import psycopg
import pytest

from monitor.alerting.alerts import parse_body
from monitor.collectors.sessions import SessionCollector
from monitor.config import HistoryConfig
from monitor.history.store import HistoryFile
from monitor.signals import Metric, Reading
from profiler.baselines.deviations import find_deviations
from profiler.description import describe
from profiler.window import Window
from tests import faults
from tests.harness import alert_body, wait_for


def test_it_describes_the_window_without_a_literal(db, open_runtime):
    watcher = open_runtime(db).handlers["prod"].watcher
    for _ in range(8):
        watcher.collect()
    since = time.time()
    faults.lock_queue(db)
    watcher.collect()
    db.run(f"ALTER DATABASE {db.name} SET work_mem = '1MB'")
    with suppress(psycopg.DataError):
        db.run("SELECT 'ada@example.org'::int")
    faults.let_queue_age(db)

    def described():
        watcher.collect()
        window = Window(watcher.target.history, since, time.time())
        description = describe(watcher, window, parse_body(alert_body(severity="warning")))
        return description if description.log_lines else None

    description = wait_for(described)
    assert (description.alerts, description.severity) == (("DatabaseSlow",), "critical")
    assert [symptom.rule for symptom in description.symptoms] == ["LockQueue"]
    assert (Metric.BLOCKED_SESSIONS, 0, 4) in [(d.metric, d.usual, d.now) for d in description.deviations]
    assert (description.top_waits[0].event, description.top_waits[0].sessions) == ("Lock:relation", 4)
    assert description.top_queries[0].text == "SELECT * FROM accounts"
    assert [change.new for change in description.changed_settings] == ["1MB"]
    assert "invalid input syntax for type integer: ?" in [line.message for line in description.log_lines]
    assert description.host.cores >= 1
    assert "ada@" not in repr(description)


@pytest.mark.parametrize(
    ("before", "during", "expected"),
    [
        ([4, 5, 6] * 10, [5, 5, 40, 42, 41] * 3, [(5, 42)]),
        ([4, 5, 6] * 10, [5] * 19 + [90], []),
        ([0] * 30, [1] * 10, []),
        ([5, 60, 20, 45] * 8, [70] * 10, []),
        ([5] * 3, [90] * 10, None),
    ],
    ids=["a step", "one spike", "under the noise floor", "always noisy", "no warm-up"],
)
def test_a_baseline_is_left_only_by_a_real_move(tmp_path, before, during, expected):
    with closing(HistoryFile(tmp_path / "history.db", HistoryConfig())) as file:
        for second, value in enumerate(before + during, 1):
            file.of("prod").append(SessionCollector.stream(), second, [Reading(Metric.ACTIVE_SESSIONS, value)])

        found = find_deviations(Window(file.of("prod"), len(before), 1000))

    assert (found and [(deviation.usual, deviation.now) for deviation in found]) == expected
