"""An alert is a hint. A symptom is a rule that our own readings show to hold."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from monitor.alerting.alerts import Alert
from monitor.alerting.rules import Rule
from monitor.artifacts import Artifact
from monitor.host.samples import SATURATED_MEMORY
from monitor.host.server_size import ServerSize
from monitor.pooler.samples import NOTICEABLE_WAIT_SECONDS
from monitor.signals import DATA_METRICS, Metric
from profiler.window import Window

# These are too mild to raise an alert, but are checked during a diagnosis.
HINTS = (
    Rule(Metric.DEAD_SHARE, Metric.DEAD_SHARE, "", above=0.2),  # Autovacuum's default scale factor.
    Rule(Metric.INVALID_INDEXES, Metric.INVALID_INDEXES, "", above=0),
    Rule(Metric.UNUSED_INDEX_WRITES, Metric.UNUSED_INDEX_WRITES, "", above=3000, grows_with="cores"),
    Rule(Metric.POOL_WAIT, Metric.POOL_WAIT, "", above=NOTICEABLE_WAIT_SECONDS),
    Rule(Metric.POOLER_ERRORS, Metric.POOLER_ERRORS, "", above=1, grows_with="cores"),
    Rule(Metric.POOLER_IDLE_CLOSINGS, Metric.POOLER_IDLE_CLOSINGS, "", above=0.5),
    Rule(Metric.LOOPED_CALLS, Metric.LOOPED_CALLS, "", above=100, grows_with="cores"),
    Rule(Metric.WAL_TURNOVER, Metric.WAL_TURNOVER, "", above=1),  # A checkpoint about every 30 s.
    Rule(Metric.ROLLBACKS, Metric.ROLLBACKS, "", above=3, grows_with="cores"),
    Rule(Metric.LOG_ERRORS, Metric.LOG_ERRORS, "", above=1, grows_with="cores"),
    Rule(Metric.REPLICATION_LAG, Metric.REPLICATION_LAG, "", above=2**26, grows_with="max_wal_size"),
    Rule(Metric.SLOT_OVER_BUDGET, Metric.SLOT_OVER_BUDGET, "", above=0.5),
    Rule(Metric.HOST_MEMORY, Metric.HOST_MEMORY, "", above=SATURATED_MEMORY),
    Rule(Metric.WASTED_SHARE, Metric.WASTED_SHARE, "", above=0.5),  # Read only where the waste is large.
)


@dataclass(frozen=True)
class Symptom:
    rule: str
    summary: str
    metric: Metric
    subject: Artifact | None
    worst: float
    began_at: float
    last_at: float
    is_current: bool = True
    """It held at its metric's last reading."""

    @property
    def is_hint(self) -> bool:
        return any(self.rule == hint.name for hint in HINTS)


def find_symptoms(window: Window, rules: Iterable[Rule]) -> list[Symptom]:
    found: dict[tuple[str, Artifact | None], Symptom] = {}
    size = ServerSize.read(window.history, window.until)
    for rule in (rule.sized_for(size) for rule in rules):
        worse = max if rule.above is not None else min
        for at, reading in window.readings:
            if rule.holds(reading):
                # A metric that is itself an age says when the problem began.
                began_at = at - reading.value if rule.metric.endswith("_seconds") else at
                new = Symptom(rule.name, rule.summary, rule.metric, reading.subject, reading.value, began_at, at)
                known = found.get((rule.name, reading.subject), new)
                found[rule.name, reading.subject] = replace(known, worst=worse(known.worst, reading.value), last_at=at)
    last_read = {reading.metric: at for at, reading in window.readings}
    return [replace(one, is_current=one.last_at >= last_read[one.metric]) for one in found.values()]


def may_be_about_data(alerts: Iterable[Alert], rules: Iterable[Rule]) -> bool:
    """False if all are our own operational alerts, so that their diagnosis does not run the data checks."""
    names = [rule.name for rule in rules if rule.metric in DATA_METRICS]
    return any(not alert.is_own or alert.name in names for alert in alerts)
