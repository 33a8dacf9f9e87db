"""Which cause explains which. A finding that a confirmed one explains is left out of the report.

A name is a kind, `kind:variant` for only those of its findings that have that `variant`, or `topic/*` for every kind
in a folder. A kind needs no row: with none, it explains no other kind and none explains it, so both are reported.
Whatever the table says, of two findings about one query only the more specific stays (see `Specificity`).
"""

from dataclasses import dataclass
from enum import Enum
from functools import cache

from diagnosis.causes.findings import cause_kinds


class Scope(Enum):
    SAME_OBJECT = "on the same query or object"
    ANYWHERE = "anywhere on the server"


@dataclass(frozen=True)
class Row:
    causes: str
    scope: Scope
    effects: str
    reason: str


SAME, ANY = Scope.SAME_OBJECT, Scope.ANYWHERE

_WRITE_LOAD = "large_insert many_inserts many_deletes"
_SLOW_OR_BLOCKED = (
    "blocking_session row_contention missing_index stale_statistics missing_statistics plan_regression wrong_estimate "
    "jit_overhead planning_overhead planner_choice"
)
_STALLS = "slow_function inefficient_index wasted_space:slow_query lock_contention sync_replication_wait"

# fmt: off
TABLE = (
    # These causes,                                      there,
    #   explain these effects,
    #   because:
    Row("bad_setting invalid_index missing_statistics stale_statistics type_mismatch", SAME,
        "missing_index plan_regression poor_join correlated_subquery temp_spill wrong_estimate jit_overhead",
        "They make the planner choose the bad plan."),
    Row("indexes/* vacuum/* bad_setting missing_statistics stale_statistics type_mismatch wrong_estimate poor_join "
        "correlated_subquery large_fetch plan_regression:proved slow_function", SAME,
        "planner_choice plan_regression:rival",
        "They say why the plan is bad, and need no change to the planner."),
    Row("missing_statistics", SAME,
        "stale_statistics table_bloat slow_function small_buffers",
        "Nothing in a plan can be trusted until ANALYZE has run."),
    Row("missing_index correlated_subquery plan_regression:proved", SAME,
        "wrong_estimate jit_overhead",
        "They also make the plan seem costly, and their fix needs no better estimate."),
    Row("foreign_scan", SAME,
        "slow_function large_fetch",
        "The time goes to the other server."),
    Row("table_bloat xmin_holder vacuum_starved:kept_away", SAME,
        "stale_visibility_map",
        "They say why vacuum has not marked the pages."),
    Row("stale_visibility_map", SAME,
        "plan_regression missing_index",
        "After a vacuum, the same plan reads only the index."),
    Row("wrong_estimate", SAME,
        "temp_spill large_fetch small_buffers",
        "The better plan reads and sorts little."),
    Row("planning_overhead", SAME,
        "lock_contention",
        "Planning locks each partition and each of its indexes."),
    Row("plan_regression:proved", SAME,
        "missing_index poor_join correlated_subquery temp_spill large_fetch",
        "The query was fast with the same indexes and the same text."),
    Row("correlated_subquery", SAME,
        "missing_index poor_join large_fetch temp_spill many_deletes",
        "The subquery multiplies the work of everything inside it."),
    Row("poor_join", SAME,
        "missing_index large_fetch temp_spill many_deletes",
        "The join produces the rows that are scanned, sorted and returned."),
    Row("missing_index", SAME,
        "large_fetch temp_spill many_deletes",
        "With the index, there is little left to read or sort."),
    Row("large_fetch", SAME,
        "temp_spill",
        "A smaller result would be sorted in memory."),
    Row("temp_spill:low_work_mem", SAME,
        "large_fetch poor_join plan_regression bad_setting",
        "A work_mem below the default also changes plans, and this kind finds the value to use."),
    Row("unindexed_foreign_key", SAME,
        "many_deletes plan_regression",
        "The time goes into the foreign key's checks."),
    Row("inefficient_index wasted_space:slow_query", SAME,
        "plan_regression type_mismatch",
        "The extra blocks are read inside the index."),
    Row("inefficient_index policy_bars_index", SAME,
        "missing_index wrong_estimate plan_regression slow_function",
        "The index that should serve the query is there, and cannot do its work."),
    Row("redundant_indexes", SAME,
        "large_insert many_inserts commit_contention plan_regression",
        "Each write also updates the needless indexes."),
    Row("slow_function:dominant", SAME,
        f"{_WRITE_LOAD} large_fetch temp_spill",
        "Nearly all of the statement's time goes into the function."),
    Row("bad_setting invalid_index missing_index unindexed_foreign_key stale_statistics table_bloat "
        "plan_regression:proved type_mismatch:proved recovery_conflict", SAME,
        "slow_function lock_contention sync_replication_wait",
        "They say why the function is slow, or why the wait is long."),
    Row("indexes/* vacuum/* stale_statistics type_mismatch plan_regression poor_join correlated_subquery large_fetch "
        f"temp_spill chatty_queries slow_function:dominant bad_setting checkpoint_storm {_WRITE_LOAD}", SAME,
        "small_buffers",
        "Needless reads and writes overflow a cache of any size."),

    Row("xmin_holder", SAME,
        "table_bloat wraparound_risk missing_index plan_regression stale_statistics",
        "Vacuum can neither remove nor freeze rows until the holder ends."),
    Row("vacuum_starved:kept_away vacuum_starved:blocked", SAME,
        "table_bloat wraparound_risk stale_statistics missing_statistics error_storm",
        "Autovacuum would have done that work, and its workers' errors are the ones in the log."),
    Row("many_deletes table_bloat stale_statistics missing_statistics", SAME,
        "vacuum_starved:long_off",
        "The table's state is what has changed. Their chain says that autovacuum is off."),
    Row("blocking_session", SAME,
        "vacuum_starved",
        "The same lock holds up sessions, which is the greater harm."),
    Row("blocking_session xmin_holder", ANY,
        "vacuum_starved:blocked",
        "The session that has the table's lock is itself waiting."),
    Row("table_bloat", SAME,
        "missing_index plan_regression large_fetch wrong_estimate",
        "The scan is slow because of the dead rows."),
    Row("many_deletes", SAME,
        "table_bloat stale_statistics plan_regression",
        "The delete left the dead rows and the outdated statistics."),
    Row("stale_statistics", SAME,
        "table_bloat",
        "The plan reads the dead rows only because it is the wrong plan."),

    Row("blocking_session deadlock", SAME,
        "row_contention",
        "The rows are held by one session or a cycle, and do not change hands."),
    Row("invalid_index", ANY,
        "deadlock:index_build",
        "The deadlock is over, and what it left is the index."),
    Row("row_contention", SAME,
        "commit_contention many_inserts lock_contention",
        "The writers queue for the rows first."),
    Row("chatty_queries bad_setting", SAME,
        "commit_contention",
        "The loop makes the many commits, or commit_delay makes them slow."),
    Row("commit_contention", SAME,
        "many_inserts many_deletes",
        "The writers spend their time committing."),
    Row("checkpoint_storm", SAME,
        f"{_WRITE_LOAD} commit_contention",
        "Full-page writes after each checkpoint slow every writer."),
    Row("blocking_session deadlock", ANY,
        "lock_contention other:lock_wait",
        "They name the holder of the lock."),
    Row("recovery_conflict", ANY,
        "sync_replication_wait other:wait",
        "Sessions on a standby wait while replay does."),
    Row("recovery_conflict wal_retention", SAME,
        "replication_lag",
        "They say why the standby is behind."),

    Row("redundant_indexes", ANY,
        "checkpoint_storm",
        "The needless indexes write the WAL."),
    Row(_WRITE_LOAD, ANY,
        "checkpoint_storm:ample_max_wal_size",
        "max_wal_size would be enough for the usual load."),
    Row("many_inserts many_deletes commit_contention", ANY,
        "connection_exhaustion",
        "The same clients hold the connections, and fewer of them is the fix for both."),
    Row(f"{_SLOW_OR_BLOCKED} large_insert {_STALLS}", ANY,
        "connection_exhaustion:busy",
        "A pool grows when its queries are slow or blocked."),
    Row("locks/* indexes/* statements/* vacuum/* bad_setting small_buffers sync_replication_wait", SAME,
        "pool_exhaustion:slow_query pool_exhaustion:held_up",
        "They say why the pool's connections are held for so long."),
    Row("blocking_session", SAME,
        "pool_exhaustion",
        "The session that keeps a connection of the pool also blocks others."),
    Row("row_contention commit_contention lock_contention sync_replication_wait", ANY,
        "pool_exhaustion:held_up",
        "The pool's connections are among those that wait."),
    Row("indexes/* statements/*", ANY,
        "pool_exhaustion:busy_server",
        "They keep the server busy."),
    Row("server_down failover connection_exhaustion", ANY,
        "pool_exhaustion:no_server pool_exhaustion:refused",
        "The pooler cannot get connections from the server."),
    Row("pool_exhaustion:refused", ANY,
        "error_storm:login",
        "The refused logins are the pooler's."),
    Row("pool_exhaustion:hides_server pooler_down:hides_server", ANY,
        "server_down",
        "Only pgmedic's own way to the server is known to be closed."),
    Row("pool_exhaustion blocking_session", ANY,
        "pool_exhaustion:piled_up",
        "Clients pile up in the pooler while they wait."),
    Row("pool_exhaustion blocking_session", ANY,
        "pooler_errors:full",
        "They say why the pooler has no room for its clients."),
    Row("pool_exhaustion", ANY,
        "pooler_errors:no_server pooler_errors:disabled",
        "It names the pool, and why that gives no connection."),
    Row("server_down failover connection_exhaustion resource_limit:oom_kill", ANY,
        "pooler_errors:no_server pooler_errors:full",
        "The pooler cannot get connections from the server."),
    Row(_SLOW_OR_BLOCKED, ANY,
        "pooler_errors:slow",
        "They say why queries take longer than the pooler allows."),
    Row("pooler_errors:no_files", ANY,
        "pooler_down pool_exhaustion:no_server",
        "The pooler can neither accept a connection nor open one."),
    Row("backup_failing:repository", ANY,
        "archive_failure",
        "No WAL can be stored in a repository that is in error, or is another cluster's."),
    Row("archive_failure", ANY,
        "backup_failing:overdue",
        "A backup cannot end until its WAL is archived."),
    Row("error_storm connection_exhaustion", ANY,
        "connection_churn",
        "Clients reconnect after each error or refusal."),
    Row("wal_retention archive_failure", ANY,
        "disk_full:wal",
        "They keep the WAL that fills the disk."),
    Row("wasted_space:empty wasted_space:dead_rows wasted_space:rewritten", SAME,
        "disk_full",
        "Without that waste the disk would have room."),
    Row("wasted_space vacuum/* wal_retention archive_failure subscription_stuck", ANY,
        "disk_full:growth",
        "Some table is always growing, and this space is taken for nothing."),
    Row("wasted_space:empty wasted_space:rewritten", SAME,
        "table_bloat",
        "The question is about space, which only a rewrite gives back."),
    Row("vacuum/*", SAME,
        "wasted_space:dead_rows wasted_space:no_alert",
        "They say why the dead rows are there, or which query they slow."),
    Row("subscription_stuck", SAME,
        "error_storm sequence_out_of_sync replication_lag wal_retention",
        "The errors are its worker's, and the slot is its own."),
    Row("blocking_session", ANY,
        "subscription_stuck:blocked",
        "It holds the lock that the worker waits for."),
    Row("corruption", SAME,
        "error_storm",
        "The statements fail on the damaged data."),
    Row("corruption:stops_vacuum", SAME,
        "vacuum/*",
        "Vacuum fails on the damaged data each time."),
    Row("resource_limit:oom_kill", ANY,
        "server_down:killed error_storm:unavailable backend_memory",
        "The kernel killed the process, and the server then ended every session."),
    Row("resource_limit:inodes", ANY,
        "server_down:no_space error_storm:no_space",
        "With no inode left, no file can be made."),
    Row("resource_limit:exhausted", SAME,
        "error_storm",
        "The statements fail for lack of what has run out."),
    Row("backend_memory", ANY,
        "resource_limit:memory",
        "It says whose backends fill the limit."),
    Row("external_load", ANY,
        "resource_limit:shared_quota",
        "That program uses up the quota that the server shares with it."),
    Row("resource_limit:throttled resource_limit:shared_quota", SAME,
        "statements/* lock_contention row_contention small_buffers",
        "With no limit, the same query would be fast."),
    Row("resource_limit:throttled resource_limit:shared_quota", ANY,
        "other:wait connection_exhaustion:busy error_storm:statement_timeout",
        "Throttling slows every query on the server."),
    Row("resource_limit:throttled", ANY,
        "external_load",
        "The sessions wait for their own limit, and would on an idle host too."),
    Row("disk_full", ANY,
        "server_down:no_space",
        "The server stopped because it could not write."),
    Row(f"{_SLOW_OR_BLOCKED} poor_join", ANY,
        "bad_setting:timeout",
        "A timeout is doing its job when queries really are slow or blocked."),
    Row(f"{_WRITE_LOAD} external_load checkpoint_storm small_buffers commit_contention row_contention "
        "recovery_conflict", ANY,
        "other:costly_statement",
        "They slow every query on the server."),

    Row("data/* failover sequence_out_of_sync bad_setting replication_lag:cut_off", SAME,
        "error_storm",
        "They say why the statements fail."),
    Row(f"{_SLOW_OR_BLOCKED} {_STALLS} poor_join correlated_subquery type_mismatch unindexed_foreign_key "
        "invalid_index bad_setting external_load", ANY,
        "error_storm:statement_timeout",
        "Slow or blocked queries time out."),
    Row("locks/* bad_setting", ANY,
        "error_storm:lock_timeout",
        "Waits for a lock time out."),
    Row("deadlock", ANY,
        "error_storm:deadlock_detected",
        "The errors are the deadlocks."),
    Row("row_contention", ANY,
        "error_storm:serialization_failure",
        "Concurrent updates of one row cannot be serialized."),
    Row("connection_exhaustion blocking_session", ANY,
        "error_storm:too_many_connections",
        "They use up the connections."),
    Row("recovery_conflict", ANY,
        "error_storm:conflict_with_recovery",
        "The errors are the cancelled queries."),
    Row("sequence_exhaustion", ANY,
        "error_storm:out_of_range",
        "The sequence has no values left."),
    Row("disk_full wal_retention archive_failure server_down", ANY,
        "error_storm:no_space",
        "Writes fail on a full disk."),
    Row("server_down failover replication_lag", ANY,
        "error_storm:unavailable",
        "Connections fail while a server is down or changes its role."),
)
# fmt: on

RANKS_LAST = ("external_load",)
"""Listed after every other cause. It explains only general slowness, so any other cause that is left is a real one."""


@cache
def names_for(kind: str, variant: str = "") -> frozenset[str]:
    """The names in the table that stand for such a finding."""
    topics = {f"{one.topic}/*" for one in cause_kinds() if one.name == kind and not one.is_last_resort}
    return frozenset([kind, f"{kind}:{variant}", *topics])


@cache
def explains(cause: frozenset[str], effect: frozenset[str], *, on_same_object: bool) -> bool:
    """Each is given by `names_for`."""
    return any(
        not cause.isdisjoint(row.causes.split()) and not effect.isdisjoint(row.effects.split())
        for row in TABLE
        if on_same_object or row.scope is ANY
    )
