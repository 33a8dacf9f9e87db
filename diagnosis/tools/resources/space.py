"""What takes or fills the server's space, and how much of a table is empty."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.disks import Mount, mount_holding
from monitor.collectors.horizon import HORIZON, holders_of
from monitor.collectors.relation_files import LARGE_OBJECTS, FileFacts, RelationFile, read_file_facts
from monitor.collectors.relations import RELATIONS
from monitor.db.reader import Query, Reader
from monitor.errors import CannotSee, QueryFailed
from monitor.signals import Metric, Sign, Signal
from monitor.sql.redaction import shortened_sql
from profiler.baselines.deviations import BASELINE_SECONDS
from profiler.graph.artifact_graph import Edge
from profiler.graph.seeds import MAY_BE_EMPTY, SIZE_ASKED
from profiler.space.measurement import measured_files
from profiler.space.sources import (
    QUOTED_LENGTH,
    Source,
    large_object_leak,
    logging_setting,
    table_writer,
    temp_file_writer,
    wal_writer,
)
from profiler.space.usage import SpaceUsage, SpaceUse, mounts_of, recorded_sizes, table_title, usage_in

TABLES_FOLLOWED = 3
NOTABLE_SHARE = 0.1
"""Of the space. A smaller table is not measured unless its counters say that it is empty."""
MIN_WAL_BYTES_PER_SECOND = 2**16
"""Over 5 GB a day for an archive to keep."""
MIN_GROWTH_BYTES = 2**18
"""More than the few pages by which a steady table's files change."""
REFILL_SECONDS, STEADY_READS = 900, 3
"""A queue's size is what it takes in between two vacuums, which come minutes apart."""


@dataclass(frozen=True)
class SpaceTaker:
    """The one thing that takes most of the space, or makes most of its growth."""

    use: SpaceUse
    share: float
    growth_seconds: float | None
    """Set where `share` is of the growth in that time, and not of the size."""
    source: Artifact | None = None
    """What is at fault, where that is not the table: such as a query, a trigger, or the setting that fills the log."""
    source_text: str = ""
    remedy: str = ""

    @property
    def clauses(self) -> tuple[str, ...]:
        use, share = self.use, units.percent(self.share)
        name = f"the {use.name}" if use.kind in ("WAL", "log", "notification queue") else use.name
        amount = f"{share} of the space ({units.size(use.size_bytes)}) goes to {name}"
        if self.growth_seconds:
            grown = f"{units.size(use.grown_bytes)} in {units.duration(self.growth_seconds)}"
            amount = f"{share} of the growth ({grown}) comes from {name}"
        return amount + self._inside, *filter(None, [self.source_text])

    @property
    def _inside(self) -> str:
        files, half = self.use.files, self.use.size_bytes / 2
        for part, name in (("TOAST", "its TOAST, which holds large values"), ("index", "its indexes")):
            if sum(file.size_bytes for file in files if file.part == part) > half:
                return f", mostly in {name}"
        return ""


@dataclass(frozen=True)
class ServerSpace(Observation):
    taker: SpaceTaker | None
    needless_wal: Source | None = None
    """A statement that writes most of the WAL, and far more than its rows need."""
    wal_bytes_per_second: float = 0

    @property
    def summary(self) -> str:
        if self.taker is None:
            return "The server has no files of any size."
        return (
            f"Of the server's files, apart from the WAL that it keeps anyway, {', because '.join(self.taker.clauses)}."
        )

    @property
    def signs(self) -> frozenset[Signal]:
        return signs_if({Sign.GOVERNS: self.taker})


@dataclass(frozen=True)
class Waste:
    """What one rewrite would give back: of a table with its TOAST and indexes, or of one index."""

    relation: Artifact
    files: tuple[RelationFile, ...]
    """Those that are mostly waste, the worst first."""
    rewritten_bytes: float
    mount: Mount | None
    can_rebuild_online: bool
    pg_repack: str | None = None
    """"available" or "created", if it can take this table."""

    @property
    def size_bytes(self) -> float:
        return sum(file.wasted_bytes for file in self.files)

    @property
    def is_dead_rows(self) -> bool:
        return 2 * sum(file.dead_bytes for file in self.files) > self.size_bytes

    @property
    def is_reused(self) -> bool:
        return self.files[0].is_reused

    @property
    def name(self) -> str:
        worst = self.files[0]
        names = {"TOAST": f"the TOAST of {worst.table}", "index": f"the index {worst.name}"}
        return names.get(worst.part, table_title(worst.table))

    @property
    def summary(self) -> str:
        worst, name = self.files[0], self.name
        share = units.percent(worst.wasted_bytes / worst.size_bytes)
        state = "dead rows and empty space" if self.is_dead_rows else "empty space"
        how = f"measured by {worst.measured_by}" if worst.measured_by else "estimated from its statistics"
        text = f"{name.replace('the ', 'The ', name.startswith('the '))} takes {units.size(worst.size_bytes)}"
        more = self.size_bytes - worst.wasted_bytes
        others = f" The table's other files waste another {units.size(more)}." if self.files[1:] else ""
        return f"{text}, and {share} of that is {state} ({how}).{others}"


@dataclass(frozen=True)
class EmptySpace(Observation):
    size_bytes: float
    database_bytes: float
    server_bytes: float
    """Without the WAL that it keeps anyway."""
    wastes: tuple[Waste, ...]
    holder: Artifact | None
    """What keeps vacuum from removing dead rows in its database, if anything does."""
    rewrites_per_minute: float = 0
    """The rows that are deleted or updated, over all its live rows."""

    @property
    def summary(self) -> str:
        full = f"{self.subject.name} takes {units.size(self.size_bytes)}, and no large part of it is mostly empty."
        return " ".join(waste.summary for waste in self.wastes[:TABLES_FOLLOWED]) or full

    @property
    def signs(self) -> frozenset[Signal]:
        return signs_if({MAY_BE_EMPTY: self.wastes})


class _Repackable(NamedTuple):
    name: str
    is_created: bool


_REPACK_QUERY = Query("repackable_tables", _Repackable)


@tool(ArtifactType.METRIC, needs=SIZE_ASKED)
def sum_space(context: ToolContext, metric: Artifact) -> ServerSpace:
    """Shows what takes most of the server's space, or makes most of its growth."""
    if not (usage := usage_in(context.window)).uses:
        raise CannotSee("the sizes of the server's files were not recorded")
    uses = usage.unbounded(context.size.max_wal_bytes)
    taker = follow_space(context, metric, usage, uses, sum(use.size_bytes for use in uses))
    wal, rate = wal_writer(context.window), fmean([v for _, v in context.window.series(Metric.WAL_BYTES)] or [0])
    found = ServerSpace(metric, taker)
    if wal and wal.culprit and rate >= MIN_WAL_BYTES_PER_SECOND:
        found = ServerSpace(metric, taker, wal, rate)
        context.link(metric, Edge.MENTIONS, wal.culprit)
        context.saw(wal.culprit, f"{wal.clause}.")
    context.saw(metric, found.summary)
    return found


def follow_space(
    context: ToolContext, start: Artifact, usage: SpaceUsage, uses: Sequence[SpaceUse], scale_bytes: float
) -> SpaceTaker | None:
    """Links the largest tables, and what writes the largest taker. Growth counts from a share of `scale_bytes`."""
    total = sum(use.size_bytes for use in uses)
    for use in [use for use in uses if use.size_bytes >= NOTABLE_SHARE * total][:TABLES_FOLLOWED]:
        if use.table:
            context.link(start, Edge.MENTIONS, use.table, MAY_BE_EMPTY, SIZE_ASKED, share=use.size_bytes / total)
    if (taker := _main_taker(usage, uses, scale_bytes, context.size.max_wal_bytes)) is None:
        return None
    if taker.use.kind == "temporary files" and (statement := temp_file_writer(context.window, usage)):
        text = shortened_sql(statement.text, QUOTED_LENGTH)
        sender = f", sent by {one.client} (pid {one.pid})," if (one := statement.example) else ""
        taker = replace(taker, source=statement.artifact, source_text=f"`{text}`{sender} spills to disk")
    if source := _source_of(context, taker):
        taker = replace(taker, source=source.culprit, source_text=source.clause, remedy=source.remedy)
    if found := taker.source or taker.use.table:
        context.link(start, Edge.GOVERNS if found.type is ArtifactType.SETTING else Edge.MENTIONS, found)
        context.saw(found, f"{', because '.join(taker.clauses)}.")
    return taker


def _source_of(context: ToolContext, taker: SpaceTaker) -> Source | None:
    if taker.use.kind == "log":
        return logging_setting(context.window, context.description.tuned_settings)
    if taker.use.kind == "WAL":
        return wal_writer(context.window) if taker.growth_seconds else None
    if (table := taker.use.table) and (taker.growth_seconds or table.name == LARGE_OBJECTS):
        with suppress(CannotSee), context.server(table.database) as reader:
            if table.name == LARGE_OBJECTS:
                return large_object_leak(reader, table.database)
            return table_writer(reader, context.window, table)
    return None


def _main_taker(
    usage: SpaceUsage, uses: Sequence[SpaceUse], scale_bytes: float, max_wal_bytes: float
) -> SpaceTaker | None:
    # Whatever fills a table writes as much WAL, which stops growing at max_wal_size.
    growing = [use for use in uses if use.grown_bytes > 0 and (use.kind != "WAL" or use.size_bytes > max_wal_bytes)]
    growth = sum(use.grown_bytes for use in growing)
    if fastest := max(growing, key=lambda use: use.grown_bytes, default=None):
        in_an_hour = fastest.grown_bytes * max(1, BASELINE_SECONDS / max(1, usage.seconds))
        is_notable = fastest.grown_bytes >= MIN_GROWTH_BYTES and in_an_hour >= NOTABLE_SHARE * scale_bytes
        if is_notable and 2 * fastest.grown_bytes >= growth:
            return SpaceTaker(fastest, fastest.grown_bytes / growth, usage.seconds)
    return SpaceTaker(uses[0], uses[0].size_bytes / sum(use.size_bytes for use in uses), None) if uses else None


@tool(ArtifactType.TABLE)
def measure_empty_space(context: ToolContext, table: Artifact) -> EmptySpace:
    """Measures how much of a table, its TOAST and its indexes is empty, and whether new rows reuse that space."""
    window, sizes = context.window, recorded_sizes(context.window)
    database = next((one for one in (sizes.databases if sizes else ()) if one.name == table.database), None)
    facts, repackable = list[FileFacts](), dict[str, bool]()
    try:
        with context.server(table.database) as reader:
            facts = read_file_facts(reader, table.name)
            files = [
                _with_reuse(context, table, *one) for one in zip(facts, measured_files(reader, facts), strict=True)
            ]
            repackable = repackable_tables(reader, facts, files)
    except CannotSee:  # A full disk may have stopped the server.
        if not (files := [file for file in (database.files if database else ()) if file.whole == table.name]):
            raise
    size = sum(file.size_bytes for file in files)
    _, holders = next(reversed(window.recorded(HORIZON)), (0, []))
    old = (one for one in holders_of(holders, table.database) if one.age > 1)
    heaps = [one for one in facts if one.part == "heap"]
    deaths = window.table_rate(table.database, {one.oid for one in heaps}, lambda t: t.deleted + t.updated)
    found = EmptySpace(
        table,
        size,
        max(size, database.size_bytes if database else 0),
        max(size, sum(use.size_bytes for use in usage_in(window).unbounded(context.size.max_wal_bytes))),
        wastes_in(table.database, files, facts, repackable, mounts_of(window)),
        next((one.artifact for one in old if not one.is_routine_feedback(window.until)), None),
        60 * deaths / max(1, sum(one.live_rows for one in heaps)),
    )
    context.saw(table, found.summary)
    for waste in found.wastes:
        if waste.relation != table:
            context.link(table, Edge.INDEXES if waste.files[0].part == "index" else Edge.MENTIONS, waste.relation)
            context.saw(waste.relation, waste.summary)
    if found.wastes and found.wastes[0].is_dead_rows and found.wastes[0].relation.type is ArtifactType.TABLE:
        context.mark(found.wastes[0].relation, Sign.NAMED)  # The causes of dead rows then say why they are there.
    return found


def _with_reuse(context: ToolContext, table: Artifact, facts: FileFacts, file: RelationFile) -> RelationFile:
    """Also where rows have come and gone in each of the last reads, fast enough to refill it soon."""
    reads = [one for _, one in context.window.recorded(RELATIONS) if one.database == table.database][-STEADY_READS:]
    rates = [
        sum(min(t.inserted, t.deleted) for t in one.tables if t.oid == facts.table_oid) / one.seconds for one in reads
    ]
    row_bytes = file.live_bytes / facts.most_rows if facts.most_rows else facts.row_bytes(0) or 0
    is_refilled = min(rates, default=0) * row_bytes * REFILL_SECONDS >= file.size_bytes
    return replace(file, is_reused=file.is_reused or is_refilled)


def repackable_tables(reader: Reader, facts: list[FileFacts], files: list[RelationFile]) -> dict[str, bool]:
    """The mostly empty ones that pg_repack can take, and whether its extension has been created."""
    if oids := sorted({one.table_oid for one, file in zip(facts, files, strict=True) if file.is_mostly_waste}):
        with suppress(QueryFailed), reader.attempt():
            return dict(reader.rows(_REPACK_QUERY, oids=oids))
    return {}


def wastes_in(
    database: str | None,
    files: list[RelationFile],
    facts: list[FileFacts],
    repackable: dict[str, bool],
    mounts: list[Mount],
) -> tuple[Waste, ...]:
    online, wastes = {one.name for one in facts if one.can_rebuild_online}, []
    for table in dict.fromkeys(file.table for file in files):
        own = [file for file in files if file.table == table]
        empty = sorted((file for file in own if file.is_mostly_waste), key=lambda file: -file.wasted_bytes)
        if any(file.part != "index" for file in empty):
            empty.sort(key=lambda file: file.part == "index")
            repack = {True: "created", False: "available", None: None}[repackable.get(table)]
            live, mount = sum(file.live_bytes for file in own), mount_holding(mounts, empty[0].place)
            relation = Artifact(ArtifactType.TABLE, table, database)
            wastes.append(Waste(relation, tuple(empty), live, mount, table in online, repack))
            continue
        for file in empty:
            index = Artifact(ArtifactType.INDEX, file.name, database)
            wastes.append(
                Waste(index, (file,), file.live_bytes, mount_holding(mounts, file.place), file.name in online)
            )
    return tuple(sorted(wastes, key=lambda waste: -waste.size_bytes))
