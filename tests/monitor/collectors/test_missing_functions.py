"""Each function and view of the server that a collector uses is taken away in turn."""

import re
import threading
from collections import defaultdict
from contextlib import closing, contextmanager

import pytest

from diagnosis.checkup.run import examine
from monitor.collectors.horizon import HORIZON
from monitor.collectors.progress import PROGRESS
from monitor.collectors.sizes import SERVER_FILES
from monitor.db.reader import Query
from monitor.signals import Metric
from monitor.watcher import Watcher
from tests.checkups import target_of
from tests.harness import diagnose

pytestmark = pytest.mark.slow

SESSIONS = "active_sessions|blocked_sessions|connections|idle_transactions|lock_queue|oldest_tr|.*_waiters|.*_load"
SESSIONS += "|stalled_sessions|server_up"
STATEMENTS = "statement|looped_calls|buffer_turnovers|commit_waiters|write_flood"
TABLES = "dead_rows|stuck_dead_rows|unanalyzed_rows|index_scans|sequential_rows|unused_index_writes"
LOG = "log_|crashes|failed_loads|corruption"
LIMITS_BY_SETTINGS = "file_handles|inodes|shared_memory"
OF_A_CGROUP = ".*_throttled|.*_limit_used|oom_killed"
OF_THIS_HOST = f"host_|disk_|outside_cpu|postgres_cpu|{LOG}|{LIMITS_BY_SETTINGS}|{OF_A_CGROUP}"
# By patterns of names: how the readings begin that may be lost with it. One that is not here may cost none.
MAY_COST = {
    "pg_stat_activity|pg_size_bytes|pg_encoding_to_char": SESSIONS,
    "pg_stat_activity|pg_backend_pid": OF_THIS_HOST,
    "pg_stat_activity": "horizon|progress|wasted_space|connection_quota|subscription",
    "pg_has_role": f"{STATEMENTS}|{SESSIONS}|replication_|wasted_space|server_files|subscription",
    "pg_settings": f"{LOG}|{LIMITS_BY_SETTINGS}|archive_stuck|buffer_turnovers|disk_used|wal_budgets",
    "pg_settings|pg_current_wal_lsn": "slot_retained_ratio",
    "pg_roles": "connection_quota",
    "pg_locks|pg_prepared_xacts": "lock_queue",
    "age": "horizon",
    "age|mxid_age|pg_stat_progress_vacuum": "freeze_overdue",
    "pg_partition_tree|pg_stat_progress_create_index": "invalid_indexes",
    "pg_sequence_last_value": "sequence_used",
    "pg_current_wal_lsn": "wal_b|slot_retained",
    "pg_current_wal_lsn|pg_walfile_name": "just_promoted",
    "pg_replication_slots": "slot_retained",
    "pg_replication_slots|pg_stat_replication": "replication_",
    "pg_stat_bgwriter|pg_stat_checkpointer": ".*checkpoint",
    "pg_stat_database": "blocks_read|commits|rollbacks|deadlocks|new_sessions|recovery_conflicts|rows_|temp_|wasted",
    "pg_stat_statements|pg_get_userbyid": STATEMENTS,
    "pg_stat_subscription.*|pg_get_userbyid": "subscription",
    "pg_stat_get_.*": TABLES,
    "pg_stat_get_.*|pg_(database|relation)_size|pg_options_to_table|pg_partition_root|pg_locks": "wasted_space",
    "pg_ls_.*|pg_notification_queue_usage": "server_files",
}


@pytest.fixture
def used(db, watch, monkeypatch):
    """By name: the kind, the schema and the arguments of each."""
    db.run(
        "CREATE TABLE notes AS SELECT generate_series(1, 400000) AS id; CREATE INDEX ON notes (id); CREATE SEQUENCE s"
    )
    db.session("BEGIN", "SELECT pg_advisory_lock(1)")
    db.running("SELECT pg_advisory_lock(1)")
    db.ask("SELECT pg_create_physical_replication_slot('kept', true)")
    db.callback(db.ask, "SELECT pg_drop_replication_slot('kept')")
    texts, text_of = set(), Query.text.func
    with monkeypatch.context() as patch:
        patch.setattr(Query, "text", property(lambda query: texts.add(text := text_of(query)) or text))
        watch(db, include_databases=[db.name]).collect()
    names = sorted(set(re.findall(r"\b(?:pg_\w+|\w*age)\b", " ".join(texts))))
    objects = db.run(
        """SELECT proname, 'FUNCTION', pronamespace::regnamespace::text, '(' || oidvectortypes(proargtypes) || ')'
           FROM pg_proc WHERE proname = ANY (%(names)s)
           UNION ALL
           SELECT relname, 'VIEW', relnamespace::regnamespace::text, '' FROM pg_class
           WHERE relname = ANY (%(names)s) AND relkind = 'v'""",
        {"names": names},
        role="postgres",
    )
    groups = defaultdict(list)
    for one in objects:  # The tables' counters come and go together, as do the functions that print definitions.
        groups[re.sub(r"^(pg_stat_get_|pg_get_(?=.*def$)).*", r"\1", one[0])].append(one)
    return groups


@contextmanager
def without(db, objects):
    def rename(old, new):
        steps = (
            f"ALTER {kind} {schema}.{name}{old}{arguments} RENAME TO {name}{new}"
            for name, kind, schema, arguments in objects
        )
        db.run("; ".join(steps), role="postgres")

    rename("", "_gone")
    try:
        yield
    finally:
        rename("_gone", "")


def read_twice(db):
    """What was read, with the streams that have no metric, and the blind spots."""
    with target_of(db) as target, closing(Watcher(target, ())) as watcher:
        watcher.collect()
        watcher.collect()
        assert (watcher.outage, target.facts is not None) == (None, True)
        read = {str(reading.metric) for state in watcher.states.values() for reading in state.readings}
        read |= {stream.name for stream in (HORIZON, PROGRESS, SERVER_FILES) if target.history.latest(stream)}
        # It is there only while the host is busy.
        return read - {Metric.OUTSIDE_SHARE}, set(watcher.blind_spots())


def test_each_costs_only_what_is_read_from_it_and_says_so(db, used, caplog):
    everything, usual_spots = read_twice(db)
    assert {"pg_stat_activity", "pg_current_wal_lsn", "pg_stat_progress_copy", "pg_stat_statements_info"} <= set(used)
    surprises = {}

    for name, objects in used.items():
        with without(db, objects):
            read, spots = read_twice(db)
        allowed = "|".join(costs for names, costs in MAY_COST.items() if re.fullmatch(names, name))
        lost = everything - read
        if too_many := {one for one in lost if not re.fullmatch(f"(?:{allowed or 'nothing'}).*", one)}:
            surprises[name] = sorted(too_many)
        elif lost and spots <= usual_spots:
            surprises[name] = "no blind spot"

    assert not surprises, str(surprises)
    assert "Traceback" not in caplog.text


def test_without_any_statistics_view_a_diagnosis_and_a_check_up_still_end_and_say_what_they_missed(
    db, used, open_runtime, caplog
):
    views = [one for name, objects in used.items() for one in objects if one[1] == "VIEW" and name != "pg_settings"]

    with without(db, views), target_of(db) as target:
        incident = diagnose(open_runtime(db), watch=0.2)
        checkup = examine(target, 60, threading.Event())

    assert (incident.status, incident.causes) == ("unexplained", [])
    assert "pg_stat_activity" in " ".join(incident.blind_spots)
    assert (bool(checkup.blind_spots), "Traceback" in caplog.text) == (True, False)
