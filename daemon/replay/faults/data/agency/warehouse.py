"""Builds the agency's warehouse on a stage, and runs its nights and its deployments."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import psycopg

from daemon.replay.faults.data.agency import checks, pipeline
from daemon.replay.faults.data.agency.source_rows import DAYS, RECENT_DAYS, Batch, Row, Traffic
from daemon.replay.props.sample_tables import copy_rows
from daemon.replay.servers.cluster import APPLICATION_ROLE
from daemon.replay.stage import DidNotHold, Stage

Connection = psycopg.Connection[Any]

NIGHTLY_JOBS = (pipeline.LOAD_EARNINGS, pipeline.REFRESH)
# Run one by one, so that the jobs are in pg_stat_statements before anything goes wrong.
_ROUTINE_NIGHTS = 3


def _build(connection: Connection, nights: Sequence[Batch]) -> None:
    for schema in pipeline.SCHEMAS:
        connection.execute(f"CREATE SCHEMA {schema}")
    for table, columns in pipeline.SOURCES.items():
        connection.execute(f"CREATE TABLE {table} ({columns})")
        copy_rows(connection, table, [row for batch in nights for row in batch.get(table, [])])
        connection.execute(f"ANALYZE {table}")
    connection.execute(f"CREATE TABLE {pipeline.EARNINGS} ({pipeline.EARNINGS_COLUMNS})")
    for view, query in pipeline.VIEWS.items():
        connection.execute(f"CREATE {'MATERIALIZED ' if view == pipeline.LANGUAGE_DAILY else ''}VIEW {view} AS {query}")
    for statement in (
        pipeline.LOAD_EARNINGS,
        *pipeline.INDEXES,
        f"ANALYZE {pipeline.EARNINGS}, {pipeline.LANGUAGE_DAILY}",
    ):
        connection.execute(statement)


def _reports(connection: Connection) -> list[Counter[tuple[Any, ...]]]:
    return [Counter(connection.execute(f"SELECT * FROM {report}").fetchall()) for report in pipeline.REPORTS]


class Agency:
    """Healthy, with its checks registered. The recent nights are `pending` until `run_nights`."""

    def __init__(self, stage: Stage, *, surge: float = 1) -> None:
        self.stage, self.traffic = stage, Traffic(stage.chance, surge)
        self._views = dict(pipeline.VIEWS)
        nights, built = self.traffic.nights, DAYS - RECENT_DAYS - _ROUTINE_NIGHTS
        with self._unrecorded() as connection:
            # Rolled back, so that no copy of the right values is left to find.
            with connection.transaction(force_rollback=True):
                _build(connection, nights)
                self._clean = _reports(connection)
            with connection.transaction():
                _build(connection, nights[:built])
        self.pending = nights[built:]
        self.run_nights(_ROUTINE_NIGHTS)
        self.check_names = {query: stage.check(query) for query in checks.ALL}
        if not self.passes():
            raise DidNotHold("A check fails on the healthy pipeline.")

    def _unrecorded(self) -> Connection:
        """As the application, but unseen: a definition's text would tell what changed."""
        options = f"-c pg_stat_statements.track=none -c track_activities=off -c role={APPLICATION_ROLE}"
        return self.stage.cluster.connect(self.stage.database, options=options)

    def _application(self) -> Connection:
        return self.stage.cluster.connect(self.stage.database, APPLICATION_ROLE)

    def run_nights(self, count: int = RECENT_DAYS, *, jobs: Sequence[str] = NIGHTLY_JOBS) -> None:
        """A night is one transaction, so that no check sees half of it."""
        due, self.pending = self.pending[:count], self.pending[count:]
        with self._application() as connection:
            for batch in due:
                with connection.transaction():
                    for table, rows in batch.items():
                        copy_rows(connection, table, rows)
                    for job in jobs:
                        connection.execute(job)

    def garble(self, table: str, change: Callable[[Row], Row], *, after: int = 0) -> None:
        """Merges `change(row)` into each row that `table` has yet to receive, except in the next `after` nights."""
        for batch in self.pending[after:]:
            batch[table] = [row | change(row) for row in batch[table]]

    def land(self, table: str, rows: Sequence[Row]) -> None:
        with self._application() as connection:
            copy_rows(connection, table, rows)

    def migrate(self, *statements: str) -> None:
        with self._unrecorded() as connection, connection.transaction():
            for statement in statements:
                connection.execute(statement)

    def deploy(self, view: str, *edits: tuple[str, str]) -> None:
        """Each edit is a piece of the view's text, and what replaces it."""
        for old, new in edits:
            assert self._views[view].count(old) == 1, f"{view} must have {old} once"
            self._views[view] = self._views[view].replace(old, new)
        self.migrate(f"CREATE OR REPLACE VIEW {view} AS {self._views[view]}")

    def fails(self, check: str) -> bool:
        with self._unrecorded() as connection:
            return connection.execute(check).fetchone() is not None

    def passes(self) -> bool:
        with self._unrecorded() as connection:
            return all(connection.execute(check).fetchone() is None for check in checks.ALL)

    def is_clean(self) -> bool:
        try:
            with self._unrecorded() as connection:
                return _reports(connection) == self._clean and self.passes()
        except (psycopg.ProgrammingError, psycopg.DataError):
            # A repair that breaks a view has fixed nothing.
            return False
