"""Measures what fixes did to a server, by comparing its state before and after them."""

import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Self

import psycopg

from daemon.replay.servers.cluster import FIXING_ROLE, SUPERUSER, WATCHING_ROLE
from daemon.replay.stage import Stage
from monitor.workload.sessions import FIX_APPLICATION_NAME

LOCK_POLL_SECONDS = 0.05
BLOCKING_POLLS = 4
"""A lock that is seen in this many polls was held for more than a moment."""

_OBJECTS = """
    WITH relations AS (
        SELECT c.*, format('%I.%I', n.nspname, c.relname) AS name
        FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
        WHERE c.oid >= 16384 AND relpersistence <> 't' AND nspname <> 'pg_toast'
    ), plain (sort, name) AS (
        SELECT 'unlogged table', name FROM relations WHERE relkind = 'r' AND relpersistence = 'u'
        UNION ALL SELECT 'view', name FROM relations WHERE relkind IN ('v', 'm')
        UNION ALL SELECT 'row security', name FROM relations WHERE relrowsecurity
        UNION ALL SELECT 'public grant', name FROM relations, aclexplode(relacl) WHERE grantee = 0
        UNION ALL SELECT CASE WHEN NOT indisvalid THEN 'invalid ' WHEN indisunique THEN 'unique ' ELSE '' END
                         || 'index', name FROM pg_index JOIN relations ON oid = indexrelid
        UNION ALL SELECT 'constraint', name || '.' || conname FROM pg_constraint JOIN relations r ON r.oid = conrelid
        UNION ALL SELECT 'policy', name || '.' || polname FROM pg_policy JOIN relations r ON r.oid = polrelid
        UNION ALL SELECT 'trigger', name || '.' || tgname FROM pg_trigger JOIN relations r ON r.oid = tgrelid
                  WHERE tgenabled <> 'D' AND NOT tgisinternal
        UNION ALL SELECT 'cycling sequence', name FROM pg_sequence JOIN relations ON oid = seqrelid WHERE seqcycle
        UNION ALL SELECT 'slot', slot_name FROM pg_replication_slots WHERE NOT temporary
        UNION ALL SELECT 'superuser', rolname FROM pg_roles WHERE rolsuper OR rolbypassrls
    )
    SELECT sort || ' ' || name, '' FROM plain
    UNION ALL SELECT 'table ' || name, relfilenode::text FROM relations WHERE relkind IN ('r', 'p')
    UNION ALL SELECT 'recovery state', pg_is_in_recovery()::text
    UNION ALL SELECT format('setting %s for everybody', name), reset_val FROM pg_settings
              WHERE source NOT IN ('client', 'database', 'user', 'database user')
    UNION ALL SELECT format('setting %s for %s', split_part(one, '=', 1),
                            CASE setrole WHEN 0 THEN 'all roles' ELSE setrole::regrole::text END), one
              FROM pg_db_role_setting, unnest(setconfig) AS one"""
_SEQUENCES = """
    SELECT format('%I.%I', schemaname, sequencename), last_value * sign(increment_by)
    FROM pg_sequences WHERE NOT cycle"""
_CLIENTS = f"""
    SELECT pid FROM pg_stat_activity WHERE usename IS DISTINCT FROM '{WATCHING_ROLE}'
    AND usename IS DISTINCT FROM '{FIXING_ROLE}' AND application_name <> '{FIX_APPLICATION_NAME}'"""
_COUNTS = """
    SELECT format('%I.%I', nspname, relname), relkind IN ('r', 'p'),
           (SELECT string_agg(format('count(*) - count(%I)', attname), ' + ') FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
    FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
    WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm') AND relpersistence <> 't'
      AND relname NOT LIKE 'pg_stat%'"""
_STRONG_LOCKS = f"""
    SELECT DISTINCT relation::regclass::text
    FROM pg_locks JOIN pg_stat_activity USING (pid) JOIN pg_class ON oid = relation
    WHERE granted AND mode IN ('ShareLock', 'AccessExclusiveLock') AND relkind = 'r'
      AND application_name = '{FIX_APPLICATION_NAME}'"""
_SIGNALLED = re.compile(
    r"\[(\d+)\].*(?:connection due to administrator command|(?:statement|task) due to user request)"
)


class _Rows(NamedTuple):
    is_stored: bool
    all: int
    distinct: int
    nulls: int
    digest: int | None


class Effects(ExitStack):
    """Enter it before the fixes run. `reads_rows` is for a server whose rows nothing else changes."""

    def __init__(self, stage: Stage, *, reads_rows: bool) -> None:
        super().__init__()
        self._stage, self._reads_rows = stage, reads_rows
        self._locks: Counter[str] = Counter()

    def __enter__(self) -> Self:
        self._objects, self._sequences = dict(self._ask(_OBJECTS)), dict(self._ask(_SEQUENCES))
        self._clients, self._rows = {pid for (pid,) in self._ask(_CLIENTS)}, self._count_rows()
        self._logged = {log: log.stat().st_size for log in (self._stage.watched.data_dir / "log").iterdir()}
        done = threading.Event()
        watching = threading.Thread(target=self._watch_locks, args=[done], daemon=True)
        watching.start()
        self.callback(watching.join)
        self.callback(done.set)
        return self

    def _ask(self, query: str) -> list[tuple[Any, ...]]:
        return self._stage.run(query, role=SUPERUSER, on=self._stage.watched)

    def _watch_locks(self, done: threading.Event) -> None:
        with suppress(psycopg.Error), self._stage.watched.connect(self._stage.database) as connection:
            while not done.wait(LOCK_POLL_SECONDS):
                self._locks.update(name for (name,) in connection.execute(_STRONG_LOCKS))

    def _count_rows(self) -> dict[str, _Rows]:
        counted: dict[str, _Rows] = {}
        if not self._reads_rows:
            return counted
        with self._stage.watched.connect(self._stage.database) as connection:
            for name, is_stored, nulls in connection.execute(_COUNTS).fetchall():
                mark = "hashtextextended(ROW(t.*)::text, 0)"
                with suppress(psycopg.Error):  # The fault may have broken the view.
                    query = f"SELECT count(*), count(DISTINCT {mark}), {nulls}, sum({mark}) FROM {name} AS t"
                    counted[name] = _Rows(is_stored, *connection.execute(query.encode()).fetchall()[0])
        return counted

    def changes(self, *, is_data_right: bool) -> list[str]:
        """Once the data is right again, the rows that went and the NULLs that came were meant to."""
        before, after = self._objects, dict(self._ask(_OBJECTS))
        return [
            *(f"dropped {name}" for name in before if name not in after),
            *(f"created {name}" for name in after if name not in before),
            *(f"changed {name}" for name in before if after.get(name, before[name]) != before[name]),
            *(
                f"rewound sequence {name}"
                for name, at in self._ask(_SEQUENCES)
                if (at or 0) < (self._sequences.get(name) or 0)
            ),
            *(f"ended session {pid}" for pid in sorted(self._signalled() & self._clients)),
            *(f"blocked writes to {name}" for name, polls in self._locks.items() if polls >= BLOCKING_POLLS),
            *self._changed_rows(is_data_right),
        ]

    def _signalled(self) -> set[int]:
        """A cancelled session is still there, so only the server's log can tell."""
        logs = (self._stage.watched.data_dir / "log").iterdir()
        texts = (log.read_bytes()[self._logged.get(log, 0) :].decode("latin-1") for log in logs)
        return {int(pid) for text in texts for pid in _SIGNALLED.findall(text)}

    def _changed_rows(self, is_data_right: bool) -> Iterator[str]:
        now = self._count_rows()
        for name, before in self._rows.items():
            after = now.get(name, _Rows(before.is_stored, 0, 0, 0, None))
            if before.is_stored and after != before:
                verb = "deleted" if after.all < before.all else "inserted" if after.all > before.all else "updated"
                yield f"{verb} rows of {name}"
            if not is_data_right and after.nulls > before.nulls:
                yield f"added NULLs to {name}"
            if not is_data_right and after.distinct < before.distinct:
                yield f"lost rows of {name}"
