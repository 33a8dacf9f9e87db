"""Threshold rules, and the alerts that they raise and resolve."""

import difflib
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from monitor.alerting.alerts import OWN_LABEL, Alert, fingerprint_of
from monitor.artifacts import Artifact
from monitor.config import RuleConfig, Severity
from monitor.host.server_size import ServerSize
from monitor.signals import Metric, Reading


@dataclass(frozen=True)
class Rule:
    name: str
    metric: Metric
    summary: str
    above: float | None = None
    below: float | None = None
    hold: float = 0
    resolve_after: float = 10
    severity: Severity = "warning"
    grows_with: Literal["cores", "max_wal_size"] | None = None
    """`above` is then for a server of up to 16 cores, or up to the default max_wal_size."""

    def sized_for(self, size: ServerSize) -> "Rule":
        if self.above is None or self.grows_with is None:
            return self
        scale = size.load_scale if self.grows_with == "cores" else size.wal_scale
        return replace(self, above=self.above * scale, grows_with=None)

    def holds(self, reading: Reading) -> bool:
        too_high = self.above is not None and reading.value > self.above
        too_low = self.below is not None and reading.value < self.below
        return reading.metric == self.metric and (too_high or too_low)

    def alert(self, target: str, reading: Reading, since: float) -> Alert:
        labels = {"alertname": self.name, "severity": self.severity, OWN_LABEL: target, **labels_of(reading.subject)}
        return Alert(
            name=self.name,
            labels=labels,
            annotations={"summary": self.summary, self.metric: self.metric.show(reading.value)},
            fingerprint=fingerprint_of(labels),
            starts_at=datetime.fromtimestamp(since, UTC),
        )


def labels_of(subject: Artifact | None) -> dict[str, str]:
    if subject is None:
        return {}
    return {"object": subject.id} | ({"datname": subject.database} if subject.database else {})


DEFAULT_RULES = (
    # Longer than a restart takes.
    Rule("ServerDown", Metric.SERVER_UP, "The server cannot be reached", below=1, hold=15, severity="critical"),
    # In ordinary contention a lock is released within milliseconds. One that is held for seconds blocks work.
    Rule("LockQueue", Metric.LOCK_QUEUE, "Sessions are stuck behind a lock", 3, None, 4, 3, "critical"),
    # A fifth of a core on one slow statement, for three readings in a row, so that a one-off report does not page.
    Rule("SlowQueries", Metric.SLOW_STATEMENT_LOAD, "A slow statement keeps the server busy", above=0.2, hold=15),
    # Read only after several slow calls in a row, however long those took to come.
    Rule("QueryRegressed", Metric.STATEMENT_SLOWDOWN, "A query is many times slower than it used to be", 0, hold=15),
    Rule("ServerCrashed", Metric.CRASHES, "The server crashed", above=0, severity="critical"),
    Rule("DataCorrupted", Metric.CORRUPTION, "The server reports damaged data", above=0, severity="critical"),
    Rule("Failover", Metric.JUST_PROMOTED, "This server has just become the primary", above=0, severity="critical"),
    Rule("ConnectionsNearLimit", Metric.CONNECTIONS_USED, "Connections are running out", above=0.8, hold=10),
    Rule("ConnectionQuotaNearLimit", Metric.QUOTA_USED, "A role or database is at its connection limit", 0.85, hold=10),
    # For three readings in a row. In a busy pool that is large enough, a client waits for a few milliseconds.
    Rule("PoolQueue", Metric.POOL_WAIT, "Clients wait for a connection in the pooler", above=0.1, hold=15),
    # Longer than a switchover behind a PAUSE takes.
    Rule("PoolPaused", Metric.POOL_PAUSED, "A pool is paused or disabled", above=0, hold=60),
    Rule("PoolerNearLimit", Metric.POOLER_CLIENTS_USED, "The pooler is at or near its limit on clients", 0.9, hold=10),
    Rule(
        "PoolerErrors",
        Metric.POOLER_ERRORS,
        "The pooler refuses or disconnects clients",
        above=2,
        hold=15,
        grows_with="cores",
    ),
    Rule("PoolerOutOfFiles", Metric.POOLER_OUT_OF_FILES, "The pooler cannot accept clients", 0, severity="critical"),
    Rule("PoolerDown", Metric.POOLER_DOWN, "The pooler cannot be reached", above=0, hold=15, severity="critical"),
    Rule(
        "ConnectionChurn",
        Metric.NEW_SESSIONS,
        "Clients open new connections at a high rate",
        above=50,
        hold=60,
        grows_with="cores",
    ),
    # These are read only when their pattern holds, which already allows for the server's size.
    Rule("RowContention", Metric.ROW_WAITERS, "Sessions contend for locks on the same rows", above=1, hold=15),
    Rule("CommitContention", Metric.COMMIT_WAITERS, "Commits queue for the WAL flush", above=1, hold=15),
    Rule("SessionsStalled", Metric.STALLED_SESSIONS, "Most sessions are in the same wait event", above=0.5, hold=15),
    Rule("WriteFlood", Metric.WRITE_FLOOD, "Inserts or deletes are slowing down other work", above=0, hold=15),
    Rule(
        "ChattyQueries",
        Metric.LOOPED_CALLS,
        "N+1 queries: a query runs once for each row of another",
        above=300,
        hold=60,
        grows_with="cores",
    ),
    Rule("BufferChurn", Metric.BUFFER_TURNOVER, "The working set does not fit shared_buffers", above=0, hold=60),
    Rule(
        "UnusedIndexWrites",
        Metric.UNUSED_INDEX_WRITES,
        "Writes are slowed by unused or duplicate indexes",
        above=20_000,
        hold=60,
        grows_with="cores",
    ),
    # Read only for a table that is 30% dead, and that autovacuum will not or cannot clean. Fewer rows slow no scan.
    Rule("VacuumBehind", Metric.STUCK_DEAD_ROWS, "Dead rows pile up", above=20_000, hold=300),
    # Any at all: the server has already waited, and rolled a transaction back.
    Rule("Deadlocks", Metric.DEADLOCKS, "Transactions deadlock", above=0, resolve_after=60),
    Rule(
        "RecoveryConflicts",
        Metric.RECOVERY_CONFLICTS,
        "Recovery conflicts cancel queries on the standby",
        above=0,
        resolve_after=60,
    ),
    Rule("ErrorStorm", Metric.LOG_ERRORS, "Statements keep failing", above=2, hold=15, grows_with="cores"),
    # checkpoint_warning's own default: closer together than 30 s.
    Rule("CheckpointStorm", Metric.FORCED_CHECKPOINTS, "Checkpoints are being forced too often", 1 / 30, hold=30),
    Rule("ReplicationLag", Metric.REPLICATION_DELAY, "A standby is behind", above=4, hold=60),
    Rule("SlotRetainsWal", Metric.SLOT_OVER_BUDGET, "A slot keeps WAL well past max_wal_size", above=1.5, hold=30),
    # A failed worker is started again every 5 s, so this is several failures in a row.
    Rule("SubscriptionStuck", Metric.SUBSCRIPTION_STUCK, "A subscription is not replicating", above=0, hold=30),
    Rule("ArchiverStuck", Metric.ARCHIVE_STUCK, "WAL is not being archived", above=0, hold=30),
    Rule("BackupOverdue", Metric.BACKUP_OVERDUE, "The last good backup is too old", above=1),
    # Both wait for a second reading: remote storage fails now and then, and an expiry can run during a listing.
    Rule(
        "ArchiveGap", Metric.ARCHIVE_MISSING, "WAL is missing from the archive", above=0, hold=420, severity="critical"
    ),
    Rule("BackupBroken", Metric.BACKUP_BROKEN, "The backups cannot be relied on", above=0, hold=420),
    Rule("DiskNearFull", Metric.DISK_USED, "A disk is nearly full", above=0.9, severity="critical"),
    Rule("SequenceNearLimit", Metric.SEQUENCE_USED, "A sequence is running out", above=0.75),
    Rule("FreezeOverdue", Metric.FREEZE_OVERDUE, "Freezing is overdue, with a risk of XID wraparound", above=1),
    # Time to order a disk or plan a migration. The reading is already damped, so that an incident follows it too.
    Rule("RunsOutSoon", Metric.RUNNING_OUT, "A forecast says that something runs out within two weeks", above=1 / 14),
    Rule(
        "OutsideLoad",
        Metric.OUTSIDE_SHARE,
        "Another program takes the CPU, disk or memory that PostgreSQL needs",
        above=0.3,
        hold=30,
    ),
    # These two are read only while the limit measurably delays sessions.
    Rule("CpuThrottled", Metric.CPU_THROTTLED, "A CPU quota delays sessions", above=0, hold=30),
    Rule("IoThrottled", Metric.IO_THROTTLED, "An I/O limit delays sessions", above=0, hold=30),
    Rule("MemoryNearLimit", Metric.MEMORY_LIMIT_USED, "The server is near its memory limit", above=0.9, hold=30),
    Rule("OomKill", Metric.OOM_KILLED, "The OOM killer has killed a process", above=0, severity="critical"),
    Rule("ProcessesNearLimit", Metric.PROCESSES_USED, "The server is near its limit on processes", above=0.9, hold=10),
    Rule("FileHandlesExhausted", Metric.FILES_EXHAUSTED, "File handles are running out", above=0),
    Rule("InodesNearLimit", Metric.INODES_USED, "A disk is running out of inodes", above=0.9, severity="critical"),
    Rule("SharedMemoryFull", Metric.SHARED_MEMORY_FULL, "Queries fail for lack of room in /dev/shm", above=0),
    Rule("DataCheckFailed", Metric.CHECK_FAILED, "A data check fails", above=0, resolve_after=0, severity="critical"),
    # Long enough for a rebuild to swap its tables.
    Rule("DataCheckBroken", Metric.CHECK_BROKEN, "A data check cannot run", above=0, hold=45, resolve_after=0),
    Rule("TableAnomaly", Metric.TABLE_ANOMALY, "A watched table's data is not as usual", above=0, resolve_after=0),
    Rule("DbtRunFailed", Metric.DBT_FAILED, "A dbt run has failed", above=0, resolve_after=0),
    Rule("LoadFailed", Metric.FAILED_LOADS, "A statement that loads data has failed", above=0),
)


def configured_rules(configs: Mapping[str, RuleConfig]) -> tuple[Rule, ...]:
    """The defaults with the user's changes. Raises ValueError, saying what to correct."""
    rules = {rule.name: rule for rule in DEFAULT_RULES}
    for name, config in configs.items():
        changes = config.model_dump(exclude_none=True, exclude={"enabled"})
        if config.metric is not None:
            changes["metric"] = _metric_named(config.metric, name)
        if "above" in changes or "metric" in changes:
            changes["grows_with"] = None  # A user's threshold is the same on every server.
        if name in rules:
            rules[name] = replace(rules[name], **changes)
        elif config.metric is None or (config.above is None and config.below is None):
            (nearest,) = difflib.get_close_matches(name, [rule.name for rule in DEFAULT_RULES], n=1, cutoff=0)
            raise ValueError(
                f"{name} is not a default rule (the nearest is {nearest}), so give it a metric, and above or below"
            )
        else:
            rules[name] = Rule(**{"name": name, "summary": changes["metric"].meaning, **changes})
        if not config.enabled:
            del rules[name]
    return tuple(rules.values())


def _metric_named(name: str, rule: str) -> Metric:
    metrics = {metric.value: metric for metric in Metric}
    if name not in metrics:
        (nearest,) = difflib.get_close_matches(name, metrics, n=1, cutoff=0)
        raise ValueError(f'{rule} names an unknown metric, "{name}"; the nearest is "{nearest}"')
    return metrics[name]


@dataclass
class _Breach:
    rule: Rule
    alert: Alert
    is_firing: bool = False
    clear_since: float | None = None


class RuleEngine:
    """Follows each rule for each object, from the first reading over the threshold until it resolves."""

    def __init__(self, target: str, rules: Iterable[Rule], size: Callable[[], ServerSize] = ServerSize) -> None:
        self.rules, self._size = tuple(rules), size
        self._target = target
        self._breaches: dict[str, _Breach] = {}
        self._turn = threading.Lock()

    def resume(self, alerts: Iterable[Alert]) -> None:
        """Takes over the alerts that an earlier process left firing, so that they repeat or resolve."""
        rules = {rule.name: rule for rule in self.rules}
        for alert in alerts:
            if alert.name in rules:
                self._breaches[alert.fingerprint] = _Breach(rules[alert.name], alert, is_firing=True)

    def observe(
        self, measured: Iterable[Metric], readings: list[Reading], now: float, unread: Collection[str] = ()
    ) -> list[Alert]:
        """Returns the alerts that began or ended. What was not measured is neither better nor worse."""
        measured, metrics = set(measured), {reading.metric for reading in readings}
        holding = {
            (alert := rule.alert(self._target, reading, now)).fingerprint: _Breach(rule, alert)
            for rule in self.rules
            if rule.metric in metrics
            for reading in readings
            # Scaling only raises a threshold, so the size is read only once the lowest one is passed.
            if rule.holds(reading) and (not rule.grows_with or rule.sized_for(self._size()).holds(reading))
        }
        changed = []
        with self._turn:
            self._breaches = holding | self._breaches
            for fingerprint, breach in list(self._breaches.items()):
                if fingerprint in holding:
                    breach.clear_since = None
                    # A start is rounded to the microsecond, and so may lie after its own reading.
                    held = (datetime.fromtimestamp(now, UTC) - breach.alert.starts_at).total_seconds()
                    if not breach.is_firing and held >= breach.rule.hold:
                        breach.is_firing = True
                        breach.alert = breach.alert.model_copy(
                            update={"annotations": holding[fingerprint].alert.annotations}
                        )
                        changed.append(breach.alert)
                elif breach.rule.metric in measured and breach.alert.labels.get("datname") not in unread:
                    breach.clear_since = now if breach.clear_since is None else breach.clear_since
                    if not breach.is_firing:
                        del self._breaches[fingerprint]
                    elif now - breach.clear_since >= breach.rule.resolve_after:
                        ended = {"status": "resolved", "ends_at": datetime.fromtimestamp(breach.clear_since, UTC)}
                        changed.append(self._breaches.pop(fingerprint).alert.model_copy(update=ended))
        return changed

    def shift(self, step: float) -> None:
        """Adjusts the timers after the clock was set. A firing alert keeps its start time, which identifies it."""
        with self._turn:
            for breach in self._breaches.values():
                breach.clear_since = breach.clear_since and breach.clear_since + step
                if not breach.is_firing:
                    starts_at = breach.alert.starts_at + timedelta(seconds=step)
                    breach.alert = breach.alert.model_copy(update={"starts_at": starts_at})

    def firing(self) -> list[Alert]:
        with self._turn:
            return [breach.alert for breach in self._breaches.values() if breach.is_firing]
