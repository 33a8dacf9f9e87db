"""Tables that look as if they had been in use for a while: filled, indexed, vacuumed and analyzed."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from psycopg import Connection, sql
from psycopg.types.numeric import Int4

from daemon.replay.servers.cluster import APPLICATION_ROLE
from daemon.replay.stage import Stage

Values = Callable[[random.Random], Sequence[object]]

NOTE = "text = md5(n::text)"
AMOUNT = "int = abs(hashint4(n) % 10000)"
MOMENT = "timestamptz = timestamptz '2024-01-01 00:00+00' + n * interval '1 minute'"
NO_AUTOVACUUM = "autovacuum_enabled = off"


def one_of(count: int, first: int = 1) -> Values:
    """Always sent as int4. Left alone, the driver sends small numbers as int2, which makes a second queryid."""
    return lambda chance: [Int4(first + chance.randrange(count))]


def span_of(width: int, rows: int) -> Values:
    """The two ends of a BETWEEN that covers `width` keys."""
    return lambda chance: [Int4(first := chance.randint(1, rows - width)), Int4(first + width - 1)]


def scattered(distinct: int) -> str:
    """A column of the values 1 to `distinct`, each spread all over the table."""
    return f"int = 1 + n % {distinct}"


def grouped(size: int) -> str:
    """A column that counts from 1, with `size` neighboring rows to each value."""
    return f"int = 1 + (n - 1) / {size}"


def long_ago(stage: Stage, *statements: str) -> None:
    """Leaves nothing in pg_stat_statements, where the set-up would pass for part of the workload.

    Each statement has its own session, which hands in its counters as it ends: so an ANALYZE sees the rows before it.
    """
    options = f"-c pg_stat_statements.track=none -c role={APPLICATION_ROLE}"
    for statement in statements:
        with stage.cluster.connect(stage.database, options=options) as connection:
            connection.execute(statement)


def copy_rows(connection: Connection[Any], table: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Uses COPY, so that no statement's text shows how the rows were made."""
    if not rows:
        return
    columns = sql.SQL(", ").join(map(sql.Identifier, rows[0]))
    statement = sql.SQL("COPY {} ({}) FROM STDIN").format(sql.Identifier(*table.split(".")), columns)
    with connection.cursor() as cursor, cursor.copy(statement) as copy:
        for row in rows:
            copy.write_row(tuple(row.values()))


class Table:
    """Columns are given as purpose="type = expression of n", and get drawn names: read those as attributes.

    `key` is the primary key, and runs from 1 to `rows`. `partitions` splits the table evenly by it.
    """

    def __init__(self, stage: Stage, rows: int, partitions: int = 0, /, **columns: str) -> None:
        self._stage, self.rows, self.name = stage, stage.about(rows), stage.relation()
        specs = {purpose: spec.split(" = ", 1) for purpose, spec in {"key": "int = n", **columns}.items()}
        self._names = dict(zip(specs, stage.columns(len(specs)), strict=True))
        self._fillers = {purpose: filler for purpose, (_, filler) in specs.items()}
        self.artifact = f"table:{self}"
        self.partitions = [stage.relation() for _ in range(partitions)]
        self.partition_rows = self.rows // max(1, partitions)

        layout = ", ".join(f"{self._names[purpose]} {kind}" for purpose, (kind, _) in specs.items())
        script = [f"CREATE TABLE {self} ({layout})" + (f" PARTITION BY RANGE ({self.key})" if partitions else "")]
        for number, partition in enumerate(self.partitions, 1):
            end = "MAXVALUE" if number == partitions else number * self.partition_rows + 1
            bounds = f"FROM ({(number - 1) * self.partition_rows + 1}) TO ({end})"
            script.append(f"CREATE TABLE {partition} PARTITION OF {self} FOR VALUES {bounds}")
        script += [self.insertion(1, self.rows), f"ALTER TABLE {self} ADD PRIMARY KEY ({self.key})"]
        long_ago(stage, "; ".join(script), f"VACUUM ANALYZE {self}")

    def __str__(self) -> str:
        return self.name

    def __getattr__(self, purpose: str) -> str:
        if purpose not in self._names:
            raise AttributeError(purpose)
        return self._names[purpose]

    def insertion(self, first: int, last: int, **fillers: str) -> str:
        """The statement that adds these keys, with other expressions for some of the columns."""
        values = ", ".join((self._fillers | fillers).values())
        return f"INSERT INTO {self} SELECT {values} FROM generate_series({first}, {last}) n"

    def index_on(self, *keys: str, partition: str | None = None) -> str:
        """Returns the new index's qualified name."""
        name = self._stage.names.identifier()
        long_ago(self._stage, f"CREATE INDEX {name} ON {partition or self} ({', '.join(keys)})")
        if any("(" in key for key in keys):
            long_ago(self._stage, f"ANALYZE {self}")  # An expression has statistics of its own.
        return f"{self._stage.schema}.{name}"

    def refer(self, columns: str, target: str, action: str = "") -> str:
        """Adds a foreign key, and returns its artifact id."""
        name = self._stage.names.identifier()
        addition = f"ADD CONSTRAINT {name} FOREIGN KEY ({columns}) REFERENCES {target} {action}"
        long_ago(self._stage, f"ALTER TABLE {self} {addition}")
        return f"constraint:{self}.{name}"

    def lookup(self, column: str) -> str:
        return f"SELECT * FROM {self} WHERE {column} = %s"


def view_of(stage: Stage, definition: str) -> str:
    long_ago(stage, f"CREATE VIEW {(view := stage.relation())} AS {definition}")
    return view


def parent_and_child(stage: Stage, rows: int, each: int, partitions: int = 0) -> tuple[Table, Table]:
    """About `rows` parents with a `note`. Children have an `amount`, a `note`, and an indexed `owner`."""
    parent = Table(stage, rows, note=NOTE)
    child = Table(stage, rows * each, partitions, owner=scattered(parent.rows), amount=AMOUNT, note=NOTE)
    child.index_on(child.owner)
    return parent, child
