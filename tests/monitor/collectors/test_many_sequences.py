import pytest

from monitor.collectors import sequences
from monitor.collectors.limits import LimitCollector
from monitor.signals import Metric
from tests.harness import wait_for

OURS = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgmedic' AND datname = %s"


@pytest.mark.slow
def test_only_a_sequence_that_was_touched_is_read_again(db, watch, monkeypatch):
    monkeypatch.setattr(sequences, "MANY_SEQUENCES", 1)
    db.run("CREATE SEQUENCE idle; CREATE SEQUENCE busy MAXVALUE 100; SELECT nextval('idle'), nextval('busy')")
    watcher, asked, read_positions = watch(db, include_databases=[db.name]), [], sequences.read_positions
    monkeypatch.setattr(sequences, "read_positions", lambda r, ids: asked.append(ids) or read_positions(r, ids))

    def spent():
        watcher.collect(LimitCollector)
        readings = watcher.states[LimitCollector].readings
        return [one.subject.name for one in readings if one.metric is Metric.SEQUENCE_USED and one.subject]

    def is_settled():
        """A backend's fetches are counted when it ends, at the latest."""
        watcher.target.server.close()
        wait_for(lambda: not db.ask(OURS, db.name))
        return spent() == [] and asked[-1] == []

    wait_for(is_settled)
    db.run("SELECT setval('busy', 99)")

    assert wait_for(spent) == ["public.busy"]
    assert [len(ids) for ids in asked if ids][-1] == 1
