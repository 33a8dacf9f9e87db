"""Waits for one of the server's small caches (SLRUs), and what makes sessions use it so much."""

from collections import Counter
from dataclasses import dataclass, replace

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from diagnosis.tools.statements.costs import quoted
from diagnosis.tools.vacuum.holders import recorded_holders
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.io import FIRST_VERSION_WITH_IO
from monitor.db.reader import Query, as_array
from monitor.signals import Sign
from monitor.sql.names import names_called, outline_of
from monitor.sql.tokens import has_phrase
from monitor.workload.statements import StatementLoad
from profiler.graph.artifact_graph import Edge
from profiler.statements.named_objects import resolve, written_relation
from profiler.sums.background import CacheUse, cache_use

MIN_WAITING_SHARE, MIN_SIGHTINGS = 0.3, 5
WRITERS_EXAMINED = 5
LONG_IDS = 2048
"""One page of pg_subtrans. A transaction that is less far behind causes no miss."""
_CACHES = ("Subtrans", "MultiXact", "Notify", "Serial", "CommitTs", "Xact")
_WAIT_ENDINGS = ("SLRU", "Buffer", "Gen", "Queue")


@dataclass(frozen=True)
class _ForeignKey:
    name: str
    table_oid: int
    parent: str
    parent_oid: int
    parent_rows: float


@dataclass(frozen=True)
class _Overflowed:
    pid: int


_KEYS_QUERY = Query("referenced_tables", _ForeignKey)
_OVERFLOWED_QUERY = Query("overflowed_sessions", _Overflowed)


@dataclass(frozen=True)
class SlruWaits(Observation):
    cache: str | None = None
    share: float = 0
    """Of the query's time."""
    use: CacheUse | None = None
    source: Artifact | None = None
    source_clause: str = ""
    is_source_certain: bool = False
    savepoints: str = ""
    """A sentence on who makes the subtransactions, where that was seen."""

    @property
    def summary(self) -> str:
        if self.cache is None:
            return "It does not wait for an SLRU cache."
        waits = f"It spends {units.percent(self.share)} of its time waiting for the {self.cache} cache"
        if self.use is None:
            return f"{waits}."
        return f"{waits}, which has {self.use.lookups:,.0f} lookups and {self.use.misses:,.0f} misses a second."

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.STALLS: self.cache})


@tool(ArtifactType.QUERY)
def inspect_slru_waits(context: ToolContext, query: Artifact) -> SlruWaits:
    """Shows whether a query waits for the cache of subtransactions, multixacts or notifications, and who fills it."""
    statement, uses = context.statement(query), cache_use(context.window)
    waits = Counter[str]()
    for wait, count in statement.waits.items():
        for cache in _CACHES if wait.endswith(_WAIT_ENDINGS) else ():
            waits[cache] += count * wait.startswith(f"LWLock:{cache}")
    # A read does not say which cache it is for, but the counters do.
    most_missed = max(uses, key=lambda name: uses[name].misses, default="")
    for cache in (cache for cache in _CACHES if most_missed.startswith(cache)):
        waits[cache] += sum(count for wait, count in statement.waits.items() if wait.lower().startswith("io:slru"))
    cache, count = next(iter(waits.most_common(1)), ("", 0))
    if count < max(MIN_SIGHTINGS, MIN_WAITING_SHARE * statement.waits.total()):
        return SlruWaits(query)

    own = [use for name, use in uses.items() if name.startswith(cache)]
    use = CacheUse(sum(one.lookups for one in own), sum(one.misses for one in own)) if own else None
    found = SlruWaits(query, cache, count / statement.waits.total(), use)
    if cache == "Subtrans":
        found = _with_long_transaction(context, found)
    elif cache == "MultiXact":
        found = _with_sharers(context, found, statement)
    elif cache == "Notify":
        found = _with_notifier(context, found)
    context.saw(query, found.summary)
    if found.source and found.source.type in (ArtifactType.SESSION, ArtifactType.PREPARED):
        context.link(query, Edge.HOLDS_BACK, found.source, Sign.HOLDS_BACK_VACUUM)
    elif found.source and found.source != query:
        context.link(query, Edge.BLOCKS, found.source)
        context.saw(found.source, f"It is where the load comes from: {found.source_clause}.")
    return found


def _most_frequent_first(context: ToolContext) -> list[StatementLoad]:
    return sorted(context.window.workload, key=lambda statement: -statement.rate)


def _with_long_transaction(context: ToolContext, found: SlruWaits) -> SlruWaits:
    """Only the rows that are newer than the oldest running transaction id are looked up."""
    found = replace(found, savepoints=_savepoints(context))
    oldest = max(recorded_holders(context), key=lambda holder: holder.id_age, default=None)
    if oldest is None or oldest.id_age < LONG_IDS:
        return found
    ids = units.counted(oldest.id_age, "transaction ID")
    clause = f"the rows of the last {ids} count as recent, since {oldest.artifact.id} is still open"
    return replace(found, source=oldest.artifact, source_clause=clause, is_source_certain=True)


def _savepoints(context: ToolContext) -> str:
    if context.target.known_facts().version_number >= FIRST_VERSION_WITH_IO:
        with context.server() as reader:
            pids = [one.pid for one in reader.rows(_OVERFLOWED_QUERY)]
        last = [sample for _, sample in context.window.samples[-1:]]
        sessions = [sample.by_pid[pid] for sample in last for pid in pids if pid in sample.by_pid]
        if sessions:
            return f"{sessions[0].client} (pid {sessions[0].pid}) has over 64 subtransactions now."
    if statements := [one for one in _most_frequent_first(context) if one.command == "SAVEPOINT" and one.calls]:
        rate = units.number(sum(one.rate for one in statements))
        return f"Role {statements[0].role} runs SAVEPOINT {rate} times a second."
    return ""


def _with_sharers(context: ToolContext, found: SlruWaits, waiter: StatementLoad) -> SlruWaits:
    """A row gets a multixact when several transactions lock it at once, as each check of a foreign key does."""
    database = found.subject.database
    workload = [waiter, *(one for one in _most_frequent_first(context) if one.artifact.database == database)]
    read = {name.name for name in outline_of(waiter.text).relations}
    for one in workload:
        shares_rows = has_phrase(one.text, "for share", "for key share")
        if shares_rows and not read.isdisjoint(name.name for name in outline_of(one.text).relations):
            clause = f"many sessions run {quoted(one)} on the same rows"
            return replace(found, source=one.artifact, source_clause=clause, is_source_certain=True)

    writers = [one for one in workload if outline_of(one.text).writes][:WRITERS_EXAMINED]
    with context.server(database) as reader:
        named = {relation.oid for relation in resolve(reader, outline_of(waiter.text).relations)}
        written = {table.oid for one in writers if (table := written_relation(reader, one.text))}
        keys = [
            key for key in reader.rows(_KEYS_QUERY, oids=as_array(written)) if {key.table_oid, key.parent_oid} & named
        ]
    if not keys:
        return found
    clause = (
        f"each write checks the foreign key {keys[0].name}, which locks one of the "
        f"{units.counted(keys[0].parent_rows, 'row')} of {keys[0].parent}"
    )
    source = Artifact(ArtifactType.CONSTRAINT, keys[0].name, database)
    return replace(found, source=source, source_clause=clause, is_source_certain=len(keys) == 1)


def _with_notifier(context: ToolContext, found: SlruWaits) -> SlruWaits:
    for one in _most_frequent_first(context):
        if one.command == "NOTIFY" or "pg_notify" in names_called(one.text):
            clause = f"{quoted(one)} runs {units.number(one.rate)} times a second"
            return replace(found, source=one.artifact, source_clause=clause, is_source_certain=True)
    return found
