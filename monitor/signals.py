"""The names of metrics and findings that rules, baselines, observations and knowledge share."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from monitor import units
from monitor.artifacts import Artifact


class Metric(StrEnum):
    """Each has a name, a description, and the smallest change from its baseline that is reported."""

    meaning: str
    noise_floor: float

    def __new__(cls, name: str, meaning: str, noise_floor: float) -> "Metric":
        member = str.__new__(cls, name)
        member._value_, member.meaning, member.noise_floor = name, meaning, noise_floor
        return member

    SERVER_UP = "server_up", "1 while the server answers, else 0", 0.5
    CONNECTIONS = "connections", "Client connections", 10
    CONNECTIONS_USED = "connections_used_ratio", "Share of the unreserved connections in use", 0.1
    QUOTA_USED = "connection_quota_used_ratio", "Share used of a role's or database's connection limit", 0.1
    NEW_SESSIONS = "new_sessions_per_second", "Connections opened", 20
    ACTIVE_SESSIONS = "active_sessions", "Sessions running a statement", 2
    BLOCKED_SESSIONS = "blocked_sessions", "Sessions waiting for a lock", 1
    IDLE_TRANSACTIONS = "idle_transactions", "Sessions idle inside a transaction", 3
    OLDEST_TRANSACTION = "oldest_transaction_seconds", "Age of the oldest open transaction", 60
    LOCK_QUEUE = "lock_queue_seconds", "How long one session or prepared transaction has blocked others", 1

    POOL_WAIT = "pool_wait_seconds", "How long clients wait for a server connection in a pool", 0.02
    POOL_WAITERS = "pool_waiting_clients", "Clients waiting for a server connection in a pool", 2
    POOL_USED = "pool_used_ratio", "Share of a pool's server connections that clients hold", 0.5
    POOL_PAUSED = "pool_paused", "1 for a pool that is paused or disabled", 0.5
    POOLER_CLIENTS_USED = "pooler_clients_used_ratio", "Share used of a pooler's limit on clients", 0.1
    POOLER_TRANSACTIONS = "pooler_transactions_per_second", "Transactions through the poolers", 50
    POOLER_ERRORS = "pooler_errors_per_second", "Errors that a pooler gives its clients", 0.5
    POOLER_IDLE_CLOSINGS = "pooler_idle_closings_per_second", "Idle clients that a pooler disconnects", 0.5
    POOLER_OUT_OF_FILES = "pooler_out_of_files", "1 for a pooler that has run out of file descriptors", 0.5
    POOLER_DOWN = "pooler_down", "1 for a pooler that does not answer", 0.5

    COMMITS = "commits_per_second", "Transactions committed", 50
    ROLLBACKS = "rollbacks_per_second", "Transactions rolled back", 5
    ROWS_READ = "rows_read_per_second", "Rows read by scans", 100_000
    ROWS_INSERTED = "rows_inserted_per_second", "Rows inserted", 1000
    ROWS_UPDATED = "rows_updated_per_second", "Rows updated", 1000
    ROWS_DELETED = "rows_deleted_per_second", "Rows deleted", 1000
    BLOCKS_READ = "blocks_read_per_second", "Blocks read from outside shared buffers", 1000
    TEMP_BYTES = "temp_bytes_per_second", "Temporary files written", 2**20
    DEADLOCKS = "deadlocks_per_second", "Deadlocks", 0.05
    RECOVERY_CONFLICTS = "recovery_conflicts_per_second", "Statements cancelled by recovery", 0.05

    STATEMENTS = "statements_per_second", "Statements finished", 100
    STATEMENT_LOAD = "statement_load", "Seconds spent in statements each second", 0.5
    SLOW_STATEMENT_LOAD = "slow_statement_load", "Seconds spent each second in one slow query", 0.1
    STATEMENT_SLOWDOWN = "statement_slowdown", "Times as long as a query's earlier calls that its last ones took", 5
    ROW_WAITERS = "row_lock_waiters", "Sessions waiting for row locks on hot rows", 1
    COMMIT_WAITERS = "commit_waiters", "Sessions waiting for the WAL flush to commit tiny transactions", 1
    STALLED_SESSIONS = "stalled_sessions", "Sessions stuck on a wait event that dominates the server", 1
    WRITE_FLOOD = "write_flood_sessions", "Sessions whose inserts or deletes slow down other work", 1
    LOOPED_CALLS = "looped_calls_per_second", "Calls of an N+1 query, run once for each row of another", 100
    BUFFER_TURNOVER = "buffer_turnovers_per_second", "Times that small queries refill shared_buffers", 0.5

    SEQUENTIAL_ROWS = "sequential_rows_per_second", "Rows read by sequential scans", 100_000
    INDEX_SCANS = "index_scans_per_second", "Index scans", 1000
    DEAD_ROWS = "dead_rows", "Dead rows awaiting vacuum", 100_000
    UNANALYZED_ROWS = "unanalyzed_rows", "Rows changed since their table was analysed", 10_000
    DEAD_SHARE = "dead_rows_ratio", "Share of a table's rows that are dead", 0.2
    STUCK_DEAD_ROWS = "stuck_dead_rows", "Dead rows of a table that autovacuum will not or cannot remove", 10_000
    WASTED_SHARE = "wasted_space_ratio", "Share of a database's size that is empty space in one table or index", 0.2
    UNUSED_INDEX_WRITES = "unused_index_writes_per_second", "Entries written to duplicate or unused indexes", 5000
    INVALID_INDEXES = "invalid_indexes", "1 for an invalid index that is not being built", 0.5
    SEQUENCE_USED = "sequence_used_ratio", "Share used of a sequence's range, or of its narrowest column's", 0.1
    FREEZE_OVERDUE = "freeze_overdue_ratio", "Oldest XID's age, as a share of the age when freezing is overdue", 0.2
    RUNNING_OUT = "room_used_per_day_ratio", "1 divided by the days until something is forecast to run out", 0.05

    WAL_BYTES = "wal_bytes_per_second", "WAL written, or replayed on a standby", 2**20
    TIMED_CHECKPOINTS = "timed_checkpoints_per_second", "Checkpoints started by checkpoint_timeout", 0.2
    FORCED_CHECKPOINTS = "forced_checkpoints_per_second", "Checkpoints requested early, as by max_wal_size", 0.05
    CHECKPOINT_BUFFERS = "checkpoint_buffers_per_second", "Buffers written by checkpoints", 1000
    REPLICATION_LAG = "replication_lag_bytes", "WAL that a standby has yet to replay", 2**24
    SLOT_RETAINED = "slot_retained_bytes", "WAL retained by a replication slot", 2**26
    SLOT_OVER_BUDGET = "slot_retained_ratio", "WAL retained by a replication slot, divided by max_wal_size", 0.25
    WAL_TURNOVER = "wal_budgets_per_minute", "WAL written per minute, divided by max_wal_size", 0.5
    REPLICATION_DELAY = "replication_delay_seconds", "Age of the oldest WAL that a standby has yet to replay", 2
    ARCHIVE_STUCK = "archive_stuck_files", "WAL files waiting while archiving fails or falls behind", 0.5
    ARCHIVE_MISSING = "archive_missing_files", "WAL files since the last backup that its repository lacks", 0.5
    BACKUP_AGE = "backup_age_seconds", "Age of the last good backup", 86400
    BACKUP_OVERDUE = "backup_overdue_ratio", "Age of the last good backup, divided by the age at which it is overdue", 1
    BACKUP_BROKEN = "backup_broken", "1 for a repository in error, or without a sound backup of this server", 0.5
    SUBSCRIPTION_STUCK = "subscription_stuck", "1 for a subscription that fails to copy or apply changes", 0.5
    JUST_PROMOTED = "just_promoted", "1 for 15 minutes after the server was promoted to primary", 0.5

    HOST_CPU = "host_cpu_ratio", "Share in use of the host's CPU, or of the server's quota", 0.2
    HOST_IO_WAIT = "host_io_wait_ratio", "Share of the host's CPU time waiting for I/O", 0.1
    HOST_MEMORY = "host_memory_ratio", "Share in use of the host's memory, or of the server's limit", 0.1
    DISK_USED = "disk_used_ratio", "Share used of the file system that holds the data, WAL or log", 0.05
    DISK_READ = "disk_read_bytes_per_second", "Read from the host's disks", 2**23
    DISK_WRITTEN = "disk_written_bytes_per_second", "Written to the host's disks", 2**23
    POSTGRES_CPU = "postgres_cpu_cores", "Cores used by this server's processes", 0.5
    OUTSIDE_CPU = "outside_cpu_cores", "Cores used by every other process", 0.5
    OUTSIDE_SHARE = "outside_share_ratio", "Another program's share of a CPU, disk or memory that clients wait for", 0.1
    CPU_THROTTLED = "cpu_throttled_sessions", "Sessions waiting for a cgroup's CPU quota", 0.1
    IO_THROTTLED = "io_throttled_sessions", "Sessions waiting for I/O while a cgroup is at its I/O limit", 0.1
    MEMORY_LIMIT_USED = "memory_limit_used_ratio", "Share used of a cgroup's memory limit, without page cache", 0.1
    OOM_KILLED = "oom_killed", "1 for two minutes after the OOM killer killed a process in the server's cgroup", 0.5
    PROCESSES_USED = "process_limit_used_ratio", "Share used of a cgroup's limit on processes", 0.1
    FILES_EXHAUSTED = "file_handles_exhausted", "1 while the server or its host runs out of file handles", 0.5
    INODES_USED = "inodes_used_ratio", "Share used of the inodes of a file system that holds the data or WAL", 0.05
    SHARED_MEMORY_FULL = "shared_memory_full", "1 for two minutes after a query found no room in /dev/shm", 0.5

    LOG_ERRORS = "log_errors_per_second", "Errors in the server's log", 0.5
    CRASHES = "crashes", "1 for two minutes after the server's log shows a crash", 0.5
    CORRUPTION = "corruption", "1 for ten minutes after the server has reported damaged data", 0.5
    LOG_PARSED = "log_parsed_ratio", "Share of the newest lines of the server's log that could be parsed", 0.2

    CHECK_FAILED = "check_failed", "1 for a data check that fails", 0.5
    CHECK_WARNED = "check_warned", "1 for a dbt test over its warning threshold, but not its error threshold", 0.5
    CHECK_BROKEN = "check_broken", "1 for a data check that cannot run", 0.5
    TABLE_ANOMALY = "table_anomaly", "1 for a watched table whose newest rows or columns are not as usual", 0.5
    DBT_FAILED = "dbt_failed", "1 for a dbt node that failed when dbt last ran it", 0.5
    FAILED_LOADS = "failed_loads", "1 for a statement that has just failed to load or refresh a relation", 0.5

    def show(self, value: float) -> str:
        if self.endswith("_ratio"):
            return units.percent(value)
        if self.endswith("_seconds"):
            return units.duration(value)
        figure = units.size(value) if "_bytes" in self else units.number(value)
        return f"{figure}/s" if self.endswith("_per_second") else figure


class Sign(StrEnum):
    """What an observation can show about an artifact."""

    UNSORTED_SYMPTOM = "unsorted_symptom"
    NAMED = "named"
    WAITS_FOR_LOCK = "waits_for_lock"
    HOLDS_UP_OTHERS = "holds_up_others"
    TAKES_TIME = "takes_time"
    SPENDS_TIME = "spends_time"
    DOMINATES = "dominates"
    PLANS_SLOWLY = "plans_slowly"
    MEASURED = "measured"
    STALLS_AT_TIMES = "stalls_at_times"
    USES_BRIN = "uses_brin"
    READS_CATALOG = "reads_catalog"
    UNPLANNED = "unplanned"
    NARROWED_SCAN = "narrowed_scan"
    RESTS_ON_ESTIMATES = "rests_on_estimates"
    WRONG_ESTIMATE = "wrong_estimate"
    DISCARDS_ROWS = "discards_rows"
    CHANGED_SINCE_ANALYZE = "changed_since_analyze"
    WRITES_HEAVILY = "writes_heavily"
    INSERTS_WASTEFULLY = "inserts_wastefully"
    SPILLS = "spills"
    SLOWED_DOWN = "slowed_down"
    USES_INDEX = "uses_index"
    JOINS = "joins"
    RUNS_PER_ROW = "runs_per_row"
    CASTS_KEY = "casts_key"
    RUNS_INSIDE = "runs_inside"
    REMOVES_KEYS = "removes_keys"
    HOLDS_CONNECTIONS = "holds_connections"
    FAILS = "fails"
    UNDER_TUNED_SETTINGS = "under_tuned_settings"
    HOLDS_DEAD_SPACE = "holds_dead_space"
    HOLDS_BACK_VACUUM = "holds_back_vacuum"
    GOVERNS = "governs"
    AT_A_LIMIT = "at_a_limit"
    MAY_BE_REPLACED = "may_be_replaced"
    NAMED_BY_ERRORS = "named_by_errors"
    CHANGED = "changed"
    PASSES_OVER_INDEX = "passes_over_index"
    STALLS = "stalls"
    RETURNS_ROWS = "returns_rows"

    IN_PIPELINE = "in_pipeline"
    DOUBTED = "doubted"
    GIVES_WRONG_DATA = "gives_wrong_data"
    NAMES_WHAT_IS_MISSING = "names_what_is_missing"
    FAILED_IN_DBT = "failed_in_dbt"
    TRACED = "traced"
    CARRIES_SUSPECT = "carries_suspect"
    LOOKS_ODD = "looks_odd"
    STORES_A_RESULT = "stores_a_result"
    UNEXAMINED = "unexamined"
    SUSPECTED = "suspected"
    RECONCILED = "reconciled"
    MOVES_THE_SYMPTOM = "moves_the_symptom"


class Flaw(StrEnum):
    """What can be wrong with data, or with a definition that shapes it."""

    NULLS = "nulls"
    COPIES = "duplicates"
    ORPHANS = "orphans"
    SCALE = "changed_scale"
    SHIFT = "shifted_times"
    LABELS = "new_labels"
    FORMAT = "other_format"
    NAMES = "mixed_up_names"
    STALENESS = "no_new_rows"
    LOAD_GAP = "load_differs"
    JOIN = "join_differs"
    FILTER = "filter_differs"
    AGGREGATE = "aggregate_differs"
    LOST_ROWS = "lost_rows"
    EDITED = "edited_values"
    EXPRESSION = "expression_differs"
    LATENT = "latent_bug"
    PARTIAL_LOAD = "partial_load"


DATA_METRICS = (
    Metric.CHECK_FAILED,
    Metric.CHECK_WARNED,
    Metric.CHECK_BROKEN,
    Metric.TABLE_ANOMALY,
    Metric.DBT_FAILED,
    Metric.FAILED_LOADS,
)

Signal = str
"""What an artifact is marked with: a Sign, a Flaw, a Metric that was high for it, or a cause's own word."""


def wait_signal(wait_type: str) -> str:
    return f"wait_{wait_type.lower()}"


def alert_signal(name: str) -> str:
    return f"alert_{''.join(filter(str.isalnum, name.lower()))}"


def is_of_an_alert(signal: str) -> bool:
    return signal.startswith("alert_")


def error_signal(sqlstate: str) -> str:
    return f"sqlstate_{sqlstate.lower()}"


@dataclass(frozen=True)
class Reading:
    """One value of a metric. With a subject, rules fire for that object on its own."""

    metric: Metric
    value: float
    subject: Artifact | None = None


def readings_for(metric: Metric, values: Mapping[Artifact, float]) -> list[Reading]:
    """For a metric that is read only for notable objects: with none, it was still measured."""
    return [Reading(metric, value, subject) for subject, value in values.items()] or [Reading(metric, 0)]
