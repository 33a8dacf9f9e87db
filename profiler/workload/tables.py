"""The busiest and largest tables of a period, and one table: its size, dead rows, vacuums and indexes."""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel

from monitor.collectors.base import Target
from monitor.collectors.sizes import DATA_SIZES, DataSizes
from monitor.db.catalog import Table, read_table
from monitor.db.reader import Query, Reader, as_array
from monitor.errors import CannotSee, NotFound, UsageError
from monitor.history.store import History
from monitor.history.summaries import STEPS
from monitor.host.server_size import PAGE_BYTES
from monitor.rollups.statements import STATEMENT_TOTALS
from monitor.rollups.tables import TABLE_TOTALS, TableTotals, TableUse
from monitor.sql.index_definitions import index_body
from monitor.sql.names import outline_of
from monitor.sql.tokens import tokens_of
from profiler.workload.periods import Period, moment_of
from profiler.workload.statements import Statement, applications_totals, figures_of
from profiler.workload.texts import listed_text

TABLES_LISTED, STATEMENTS_LISTED, STATEMENTS_PARSED = 50, 10, 200
SIZES_READ = 120
MAX_NAME_LENGTH = 500


class TableFigures(BaseModel):
    sequential_scans: int = 0
    sequential_rows: int = 0
    index_scans: int = 0
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    dead_rows: int | None = None
    """The most."""
    live_rows: int | None = None


class ListedTable(TableFigures):
    object: str
    database: str
    size_bytes: float | None = None
    """With TOAST and indexes. It is recorded only for each database's largest tables."""


class TableList(BaseModel):
    since: datetime
    until: datetime
    tables: list[ListedTable]


class TableStep(TableFigures):
    at: datetime
    seconds: float


class IndexState(BaseModel):
    object: str
    definition: str
    size_bytes: int
    scans: int
    """Since the statistics were reset."""
    is_valid: bool
    is_unique: bool


class TableState(BaseModel):
    """As it is now, with all its partitions."""

    heap_bytes: int
    toast_bytes: int
    index_bytes: int
    partitions: int
    live_rows: int
    dead_rows: int
    unanalyzed_rows: int
    vacuumed_at: datetime | None
    analyzed_at: datetime | None
    vacuums: int
    autovacuums: int
    options: list[str]
    indexes: list[IndexState]


class TableHistory(BaseModel):
    object: str
    database: str
    since: datetime
    until: datetime
    step: int
    state: TableState | None
    blind_spots: list[str]
    history: list[TableStep]
    sizes: list[tuple[datetime, float]]
    sizes_include_indexes: bool
    """Else they are of the heap alone, as of each VACUUM or ANALYZE."""
    vacuums: list[datetime]
    statements: list[Statement]
    """The heaviest that name it."""


@dataclass(frozen=True)
class _Named:
    schema: str
    bare_name: str
    name: str


class _Upkeep(NamedTuple):
    oid: int
    size_bytes: int
    vacuums: int
    autovacuums: int


_NAMED_QUERY = Query("tables_named", _Named)
_UPKEEP_QUERY = Query("relation_upkeep", _Upkeep)
_COUNTERS = [name for name in TableFigures.model_fields if not name.endswith(("dead_rows", "live_rows"))]


def _table_sizes(sizes: DataSizes) -> Counter[tuple[str, str]]:
    found = Counter[tuple[str, str]]()
    for database in sizes.databases:
        for file in database.files:
            found[str(database.name), file.whole] += round(file.size_bytes)
    return found


def _with_chunks_summed(tables: Iterable[TableUse]) -> dict[tuple[str, str], TableUse]:
    used: dict[tuple[str, str], TableUse] = {}
    for table in tables:
        if known := used.get(key := (table.database, table.hypertable or table.name)):
            levels = {name: getattr(known, name) + getattr(table, name) for name in ("dead_rows", "live_rows")}
            table = known.plus(table)._replace(**levels)
        used[key] = table
    return used


def list_tables(history: History, asked: Period) -> TableList:
    period = asked.as_kept(TABLE_TOTALS, history)
    used = _with_chunks_summed(TABLE_TOTALS.total(history, period.since, period.until).tables)
    newest = history.latest(DATA_SIZES, period.until)
    sizes = _table_sizes(newest[1]) if newest else Counter()
    busiest = sorted(used, key=lambda key: -used[key].work)[:TABLES_LISTED]
    tables = [
        ListedTable(
            object=f"table:{key[1]}",
            database=key[0],
            size_bytes=sizes.get(key),
            **{name: getattr(used[key], name) for name in TableFigures.model_fields if key in used},
        )
        for key in dict.fromkeys([*busiest, *(key for key, _ in sizes.most_common(TABLES_LISTED))])
    ]
    return TableList(**period.moments, tables=tables)


def read_table_history(target: Target, database: str, name: str, asked: Period) -> TableHistory:
    """The name may be an index's, and may lack its schema. The history is shown even if the server cannot be asked."""
    history, name = target.history, name.strip().removeprefix("table:")
    tokens = tokens_of(name[:MAX_NAME_LENGTH])
    if [token.text for token in tokens[1::2]] not in ([], ["."]) or len(tokens) not in (1, 3):
        raise UsageError("That is not a table's name: write one as in SQL, such as public.orders.")
    schema, bare_name = [None, *(token.name for token in tokens[::2])][-2], tokens[-1].name
    parts, state, unseen = {name}, None, []
    try:
        if database not in target.databases():
            raise CannotSee(f"database {database} is not watched")
        with target.server.read(database) as reader:
            found = reader.rows(_NAMED_QUERY, schema_name=schema, name=bare_name)
            if found and (table := read_table(reader, found[0].schema, found[0].bare_name)):
                name, bare_name, parts = found[0].name, found[0].bare_name, {part.name for part in table.parts}
                state = _state_of(reader, table)
        if len(found) > 1:
            unseen.append(f"Other schemas have a table of that name too: {', '.join(one.name for one in found[1:6])}.")
    except CannotSee as failure:
        unseen.append(f"The table could not be read now ({str(failure).rstrip('.')}). This is only its history.")

    period = asked.as_kept(TABLE_TOTALS, history)
    step = TABLE_TOTALS.step_for(history, period.since, period.until, target.intervals.counters_interval)

    def own(totals: TableTotals) -> TableTotals:
        return TableTotals(
            totals.seconds,
            tuple(t for t in totals.tables if t.database == database and (t.name in parts or t.hypertable == name)),
        )

    series = TABLE_TOTALS.series(history, period.since, period.until, step, own)

    def seconds_of(at: float, totals: TableTotals) -> float:
        """A read in which no table was used is not stored, so a long step counts in full."""
        whole = min(at, period.until) - max(at - step, period.since) if step in STEPS else 0
        return max(totals.seconds[database], whole)

    steps, pages, vacuums = _steps([(at, seconds_of(at, one), one) for at, one in series if database in one.seconds])
    if state is None and not unseen:
        if not pages and not any(one.live_rows is not None for one in steps):
            raise NotFound(f"Database {database} has no table {name}: it may be a view, or have been dropped.")
        unseen.append("The table no longer exists. This is its history.")
    recorded = history.read(DATA_SIZES, period.since, period.until, at_most=SIZES_READ)
    sizes = [(at, float(size)) for at, one in recorded if (size := _table_sizes(one)[database, name])]
    vacuums |= {round(state.vacuumed_at.timestamp())} if state and state.vacuumed_at else set()
    return TableHistory(
        object=f"table:{name}",
        database=database,
        **period.moments,
        step=step,
        state=state,
        blind_spots=unseen,
        history=steps,
        sizes=[(moment_of(at), size) for at, size in sizes or pages],
        sizes_include_indexes=bool(sizes),
        vacuums=[moment_of(at) for at in sorted(vacuums) if period.since <= at <= period.until + 1],
        statements=_statements_naming(history, database, bare_name, period),
    )


def _steps(
    series: list[tuple[float, float, TableTotals]],
) -> tuple[list[TableStep], list[tuple[float, float]], set[int]]:
    """With the heap's size and the vacuums. A partition that was not used in a step is as it was last seen."""
    steps, sizes, vacuums, last = [], [], set[int](), dict[str, TableUse]()
    for at, seconds, totals in series:
        last |= {table.name: table for table in totals.tables}
        counters = {name: sum(getattr(table, name) for table in totals.tables) for name in _COUNTERS}
        levels = {name: sum(getattr(table, name) for table in last.values()) for name in ("dead_rows", "live_rows")}
        figures = counters | (levels if totals.tables else {})
        steps.append(TableStep(at=moment_of(at), seconds=seconds, **figures))
        vacuums.update(*(table.vacuums for table in totals.tables))
        if totals.tables and (pages := sum(table.pages or 0 for table in last.values())):
            sizes.append((at, float(pages * PAGE_BYTES)))
    return steps, sizes, vacuums


def _state_of(reader: Reader, table: Table) -> TableState:
    oids = as_array([*(part.oid for part in table.parts), *(index.oid for index in table.indexes)])
    upkeep, parts = {row.oid: row for row in reader.rows(_UPKEEP_QUERY, oids=oids)}, table.parts
    is_partition = not table.has_parts
    families: dict[str, list[int]] = {}
    for place, index in enumerate(table.indexes):
        families.setdefault(index.name if is_partition else index.root_name, []).append(place)
    indexes = []
    for name, places in families.items():
        family = [table.indexes[place] for place in places]
        head = next((index for index in family if index.name == name), family[0])
        indexes.append(
            IndexState(
                object=f"index:{name}",
                definition=index_body(head.definition),
                size_bytes=sum(upkeep[index.oid].size_bytes for index in family),
                scans=sum(index.scans for index in family),
                is_valid=head.is_valid,
                is_unique=head.is_unique,
            )
        )
    vacuumed_at = max((part.vacuumed_at for part in parts if part.vacuumed_at), default=None)
    analyzed_ago = min((p.analyzed_seconds_ago for p in parts if p.analyzed_seconds_ago is not None), default=None)
    return TableState(
        heap_bytes=sum(part.size_bytes for part in parts),
        toast_bytes=sum(part.toast_bytes for part in parts),
        index_bytes=sum(index.size_bytes for index in indexes),
        partitions=len(parts) if table.has_parts else 0,
        live_rows=sum(part.live_rows for part in parts),
        dead_rows=sum(part.dead_rows for part in parts),
        unanalyzed_rows=sum(part.unanalyzed_rows for part in parts),
        vacuumed_at=moment_of(vacuumed_at) if vacuumed_at else None,
        analyzed_at=None if analyzed_ago is None else moment_of(time.time() - analyzed_ago),
        vacuums=sum(upkeep[part.oid].vacuums for part in parts),
        autovacuums=sum(upkeep[part.oid].autovacuums for part in parts),
        options=table.relation.options,
        indexes=indexes,
    )


def _statements_naming(history: History, database: str, bare_name: str, asked: Period) -> list[Statement]:
    period = asked.as_kept(STATEMENT_TOTALS, history)
    totals = applications_totals(history, period.since, period.until).of(database)
    counted, whole = totals.by_statement(), totals.total().seconds or 1
    mentions = history.keys_of_texts_with(bare_name.replace('"', '""'), (query.name for query in counted))
    candidates = [query for query in counted if query.name in mentions][:STATEMENTS_PARSED]
    texts, found = history.texts(query.name for query in candidates), list[Statement]()
    for query in candidates:
        if len(found) < STATEMENTS_LISTED and bare_name in [
            one.name for one in outline_of(texts[query.name]).relations
        ]:
            text, counts = listed_text(texts[query.name]), counted[query]
            share = counts.seconds / whole
            found.append(Statement(object=query.id, database=database, text=text, share=share, **figures_of(counts)))
    return found
