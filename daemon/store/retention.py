"""Bounds incidents.db. Incidents go by their number and not their age, so a clock that jumps ahead deletes none."""

from daemon.store.incidents import IncidentStore
from daemon.store.model_calls import DAY_SECONDS, fold_calls_before
from monitor.config import HistoryConfig

_AT_ONCE = 200
# Counted apart, so that a diagnose command that runs each minute pushes out no alert's incident, and neither a fix's.
_SURPLUS = """
    SELECT id FROM (
        SELECT id, status, takes_alerts, row_number() OVER (
                   PARTITION BY target, takes_alerts, id IN (SELECT incident FROM journal WHERE incident IS NOT NULL)
                   ORDER BY id DESC) AS place
        FROM incidents)
    WHERE place > ? AND status NOT IN ('queued', 'diagnosing', 'fixing')
      AND (? AND status IN ('resolved', 'healthy') OR NOT takes_alerts)
      AND id NOT IN (SELECT incident FROM causes WHERE rejection IS NOT NULL)
      AND id NOT IN (SELECT incident FROM notices WHERE due_at IS NOT NULL)
    ORDER BY id LIMIT ?"""


def prune(store: IncidentStore, config: HistoryConfig, now: float, *, is_service: bool = True) -> None:
    """What is open, what a person rejected, and the journal of fixes all stay.

    A command may have been given the folder without its configuration, so it leaves the service's incidents alone.
    """
    with store.file.write() as db:
        surplus = db.execute(_SURPLUS, (config.max_incidents, is_service, _AT_ONCE)).fetchall()
        for table in ("alerts", "events", "causes", "notices", "merged"):
            db.executemany(f"DELETE FROM {table} WHERE incident = ?", surplus)
        db.executemany("DELETE FROM incidents WHERE id = ?", surplus)
        fold_calls_before(db, now - max(config.max_age, DAY_SECONDS))
    for (number,) in surplus:
        store.report_path(str(number)).unlink(missing_ok=True)
