"""Builds the pipeline on a stage, and runs its routine: files land, the intake is loaded, the rollup is refreshed."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg

from daemon.replay.faults.data.dairy import checks, pipeline
from daemon.replay.faults.data.dairy.source_rows import DAYS, Files, Row, Season
from daemon.replay.props.sample_tables import copy_rows
from daemon.replay.servers.cluster import APPLICATION_ROLE
from daemon.replay.stage import DidNotHold, Stage

Connection = psycopg.Connection[Any]
Outputs = list[Counter[tuple[Any, ...]]]
Rewrite = Callable[[Row], Row | None]
"""What a sender does to a row on its way. None loses the row."""

NIGHTS_TO_COME = 4
# These are run one by one, so that the nightly job has a history.
_NIGHTS_SEEN = 3


def _install(connection: Connection, season: Season, nights: int) -> None:
    for schema in pipeline.SCHEMAS:
        connection.execute(f"CREATE SCHEMA {schema}")
    history: list[Files] = [season.registers, *season.nights[:nights]]
    for table, columns in pipeline.TABLES.items():
        connection.execute(f"CREATE TABLE {table} ({columns})")
        copy_rows(connection, table, [row for files in history for row in files.get(table, [])])
        connection.execute(f"ANALYZE {table}")
    for view, query in pipeline.VIEWS.items():
        kind = "MATERIALIZED VIEW" if view == pipeline.MATERIALIZED else "VIEW"
        connection.execute(f"CREATE {kind} {view} AS {query}")
    for statement in (*pipeline.INDEXES, pipeline.NIGHTLY_LOAD, f"ANALYZE {pipeline.LOADED}", pipeline.REFRESH):
        connection.execute(statement)
    connection.execute(f"ANALYZE {pipeline.MATERIALIZED}")


def _outputs(connection: Connection) -> Outputs:
    return [Counter(connection.execute(f"SELECT * FROM {view}").fetchall()) for view in pipeline.FINAL_VIEWS]


class Warehouse:
    """Healthy, with its checks registered. Unless it `is_caught_up`, the last nights wait for `catch_up`."""

    def __init__(self, stage: Stage, *, is_caught_up: bool = False) -> None:
        self.stage = stage
        # The season ends yesterday, by the co-operative's clock.
        self.season = Season((datetime.now(UTC) + timedelta(hours=12)).date() - timedelta(days=1))
        self._views = dict(pipeline.VIEWS)
        # The clean build of the whole season is rolled back, so that no copy of the right values is left to find.
        with self._observer() as connection, connection.transaction(force_rollback=True):
            _install(connection, self.season, DAYS)
            self._clean = _outputs(connection)
        self._next_night = DAYS - _NIGHTS_SEEN - (0 if is_caught_up else NIGHTS_TO_COME)
        with self._application() as connection:
            _install(connection, self.season, self._next_night)
        self.catch_up(nights=_NIGHTS_SEEN)
        self.check_names = {query: stage.check(query) for query in checks.ALL}
        if failing := [query for query in checks.ALL if self.fails(query)]:
            raise DidNotHold(f"A check fails on the healthy pipeline: {' '.join(failing[0].split())}")

    def _application(self) -> Connection:
        return self.stage.cluster.connect(self.stage.database, APPLICATION_ROLE)

    def _observer(self) -> Connection:
        """The benchmark's own statements stay out of pg_stat_statements and the session samples."""
        options = "-c pg_stat_statements.track=none -c track_activities=off"
        return self.stage.cluster.connect(self.stage.database, options=options)

    def catch_up(
        self,
        rewrites: Mapping[str, Rewrite] | None = None,
        *,
        jobs: Sequence[str] = (pipeline.NIGHTLY_LOAD, pipeline.REFRESH),
        nights: int = NIGHTS_TO_COME,
    ) -> None:
        """A night is one transaction, so that no check sees half of it."""
        with self._application() as connection:
            for files in self.season.nights[self._next_night : min(self._next_night + nights, DAYS)]:
                with connection.transaction():
                    for table, rows in files.items():
                        rewrite = (rewrites or {}).get(table)
                        sent = rows if rewrite is None else [new for row in rows if (new := rewrite(row))]
                        copy_rows(connection, table, sent)
                    for job in jobs:
                        connection.execute(job)
                self._next_night += 1

    def append(self, table: str, rows: Sequence[Row]) -> None:
        with self._application() as connection:
            copy_rows(connection, table, rows)

    def resync(self, table: str, rewrite: Rewrite | None = None) -> None:
        """A register is always sent whole."""
        rows = self.season.registers[table]
        with self._application() as connection, connection.transaction():
            connection.execute(f"DELETE FROM {table}")
            copy_rows(connection, table, rows if rewrite is None else [new for row in rows if (new := rewrite(row))])

    def edit(self, view: str, old: str, new: str) -> None:
        assert self._views[view].count(old) == 1, f"{view} must have {old} once"
        self.redefine(view, self._views[view].replace(old, new))

    def redefine(self, view: str, query: str) -> None:
        self._views[view] = query
        self.stage.run(f"CREATE OR REPLACE VIEW {view} AS {query}")

    def fails(self, check: str) -> bool:
        with self._observer() as connection:
            return connection.execute(check).fetchone() is not None

    def passes(self) -> bool:
        return not any(self.fails(check) for check in checks.ALL)

    def is_clean(self) -> bool:
        try:
            with self._observer() as connection:
                return _outputs(connection) == self._clean and self.passes()
        except (psycopg.ProgrammingError, psycopg.DataError):
            # A repair that breaks a view has fixed nothing.
            return False
