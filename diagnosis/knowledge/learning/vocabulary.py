"""Maps what documents call a symptom to the signals that pgmedic collects."""

import re
from collections import Counter

from monitor.alerting.rules import DEFAULT_RULES
from monitor.signals import Metric, alert_signal, error_signal

# PostgreSQL's own columns and messages, postgres_exporter's and node_exporter's metrics, and plain words.
_OTHER_NAMES = {
    Metric.SERVER_UP: "pg up|(server|database|postgres(ql)?) (is )?(down|unreachable)|connection refused",
    Metric.CRASHES: "(server|backend|database) crash|oom killer|out of memory killer|memory overcommit",
    Metric.CONNECTIONS_USED: "max connections|numbackends|too many (clients|connections)"
    "|connection (slots|limit|exhaustion|leak)|(out of|exhaust\\w+) connections|pg stat activity count",
    Metric.NEW_SESSIONS: "connection (churn|storm)",
    Metric.LOCK_QUEUE: "pg locks( count)?|pg blocking pids|lock (wait|queue|contention|pile ?up)"
    "|(?:blocked|blocking) (session|quer|lock|transaction)\\w*|waiting (for|on) (a )?lock|viewing locks",
    Metric.ROW_WAITERS: "row (level )?lock|hot row",
    Metric.OLDEST_TRANSACTION: "long (running )?transaction|max tx duration|xact start",
    Metric.IDLE_TRANSACTIONS: "idle in transaction",
    Metric.DEADLOCKS: "deadlock",
    Metric.SLOW_STATEMENT_LOAD: "slow (quer|statement)\\w*|(query|statement) (latency|performance)|mean exec time"
    "|total exec time|long running quer\\w+|quer\\w+ (is|are) slow|using explain|index usage",
    Metric.SEQUENTIAL_ROWS: "seq(uential)? scan|seq tup read",
    Metric.UNANALYZED_ROWS: "n mod since analyze|(stale|outdated|planner) statistics",
    Metric.TEMP_BYTES: "temp(orary)? (file|bytes)|(?<!maintenance )work mem",
    Metric.BUFFER_TURNOVER: "cache hit ratio|shared buffers|blks read",
    Metric.STUCK_DEAD_ROWS: "n dead tup|dead (tuple|row)|bloat|vacuum (is )?(behind|lag)|recovering disk space",
    Metric.INVALID_INDEXES: "invalid index|indisvalid",
    Metric.UNUSED_INDEX_WRITES: "(unused|redundant) index",
    Metric.FREEZE_OVERDUE: "wrap ?around|(dat|rel)frozenxid|freeze max age",
    Metric.SEQUENCE_USED: "sequence (exhaust|overflow)\\w*|integer overflow|maximum value of sequence",
    Metric.FORCED_CHECKPOINTS: "checkpoints req|checkpoint (warning|storm)|max wal size|(frequent|forced) checkpoint",
    Metric.COMMIT_WAITERS: "commit (latency|delay)|walwrite",
    Metric.REPLICATION_DELAY: "(replication|replica|standby|replay) (lag|delay)|replica is behind",
    Metric.SLOT_OVER_BUDGET: "replication slot|restart lsn|max slot wal keep size",
    Metric.ARCHIVE_STUCK: "archive command|pg stat archiver|wal archiving|archiv\\w+ (fail|error)\\w*",
    Metric.RECOVERY_CONFLICTS: "(recovery|query) conflict|conflict with recovery|max standby streaming delay",
    Metric.JUST_PROMOTED: "fail ?over|switch ?over",
    Metric.DISK_USED: "disk (is )?(full|usage|space)|no space left|node filesystem (avail|free) bytes",
    Metric.HOST_CPU: "cpu (usage|load|utili[sz]ation|saturation)|high cpu|load average|node cpu seconds total",
    Metric.HOST_MEMORY: "memory (usage|pressure)|swapping|node memory memavailable bytes",
    Metric.HOST_IO_WAIT: "i ?/?o ?wait|disk latency",
    Metric.WRITE_FLOOD: "bulk (load|insert|delete)|mass (delete|update)|populating a database",
    Metric.LOOPED_CALLS: "n\\+1 quer\\w+",
    Metric.LOG_ERRORS: "error (rate|storm|spike)",
    Metric.CHECK_FAILED: "(data|dbt) (quality )?(check|test) fail\\w*|wrong (data|numbers)",
}
_PATTERNS = {
    metric: re.compile(
        rf"\b(?:{'|'.join(filter(None, [metric.replace('_', ' ') if '_' in metric else '', other]))})(?:e?s)?\b"
    )
    for metric in Metric
    if (other := _OTHER_NAMES.get(metric, "")) or "_" in metric
}
_CAMEL_CASE = re.compile(r"\b[A-Z][A-Za-z0-9]+[a-z][A-Z][A-Za-z0-9]+\b|\b[A-Z]{2,}[a-z]{2,}\w*")
_CALLED_AN_ALERT = re.compile(
    r"(?i:\balert(?:\s*name)?s?\b)\s*[:=]?\s*[`\"']?(\w*[a-z][A-Z_]\w+)|(\w*[a-z][A-Z_]\w+)[`\"']? (?:alert|fires)"
)
_SQLSTATE = re.compile(r"(?i:sqlstate|error code)\W{1,3}(\d[0-9A-Z]{4})\b")
_PRODUCTS = {"postgresql", "pgbouncer", "mysql", "timescaledb", "postgis", "github", "pagerduty", "cloudnativepg"}
_RULES = {rule.name: rule.metric for rule in DEFAULT_RULES}


def metrics_in(text: str) -> Counter[str]:
    """How often each is mentioned."""
    words = re.sub(r"[\s_-]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)).lower()
    found = Counter({str(metric): len(pattern.findall(words)) for metric, pattern in _PATTERNS.items()})
    found.update(str(_RULES[name]) for name in _CAMEL_CASE.findall(text) if name in _RULES)
    return +found


def named_signals(title: str, text: str) -> list[str]:
    """Alerts and error codes. They need no mapping, since an incident carries them as they are."""
    is_a_name = len(title.split()) <= 4
    alerts = [*(_CAMEL_CASE.findall(title) if is_a_name else ()), *map("".join, _CALLED_AN_ALERT.findall(text))]
    signals = [alert_signal(name) for name in alerts if name.lower() not in _PRODUCTS]
    return list(dict.fromkeys([*signals, *map(error_signal, _SQLSTATE.findall(f"{title} {text}"))]))
