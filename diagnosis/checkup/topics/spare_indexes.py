"""Indexes that take space and slow writes, and that queries can do without. None that enforces something is one."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from diagnosis.checkup.findings import Finding, Harm, some_of
from diagnosis.checkup.survey import Survey
from diagnosis.checkup.tables import WholeTable, sizes_of
from diagnosis.fixes.fix import Fix
from diagnosis.fixes.index_fixes import dropping
from diagnosis.tools.indexes.write_cost import is_ours, spare_indexes
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.index_use import IndexUse, read_index_use, record_unscanned
from monitor.collectors.relation_files import NOTABLE_BYTES
from monitor.collectors.sizes import LARGE_BYTES
from monitor.db.catalog import Index, Table
from monitor.db.reader import Query, Reader
from monitor.errors import StoreError
from monitor.host.server_size import PAGE_BYTES
from monitor.sql.index_definitions import index_body
from monitor.sql.redaction import without_literals
from profiler.plans.index_matching import covers

NOTICEABLE_BYTES = 2**20
"""A smaller index costs next to nothing."""
MANY_WRITES = 100_000
"""Entries that an index has had to take."""
ENTRIES_A_PAGE = 400
"""Of a B-tree with short keys."""
_NOT_ASKED = IndexUse(frozenset(), "")


class _Candidate(NamedTuple):
    table_oid: int
    pages: float
    is_unscanned: bool
    has_twin: bool
    """Another has the same columns."""
    has_rival: bool
    """Another begins with its columns."""


@dataclass(frozen=True)
class _Spare:
    """One index. Or else the indexes that partitions have for themselves, which would be too many to list."""

    survey: Survey
    whole: WholeTable
    table: Table
    indexes: Sequence[Index]
    size_bytes: float

    @property
    def name(self) -> str:
        return some_of(index.name for index in self.indexes)

    def finding(self, kind: str, is_costly: bool, summary: str, evidence: str, fix: Fix) -> Finding:
        first, whole = self.indexes[0], self.whole
        is_of_partitions = first.table_oid != whole.root.oid
        writes = f"{whole.indexed_writes:,} rows were written to its indexes {self.survey.counted(whole.database)}"
        return Finding(
            kind,
            whole.artifact if is_of_partitions else Artifact(ArtifactType.INDEX, first.name, whole.database),
            "warning" if is_costly else "info",
            Harm.WASTE,
            f"{summary} That takes {units.size(self.size_bytes)}, and slows writes to {whole.name}.",
            (
                evidence,
                f"{first.name} is {without_literals(index_body(first.definition))}.",
                f"{whole.name}: {writes}.",
            ),
            (fix,),
            extent=self.size_bytes / (self.size_bytes + LARGE_BYTES),
            table=whole.name,
        )

    def drop(self, cost: str, *, is_proved: bool) -> Fix:
        names = [index.name for index in self.indexes]
        action = dropping(self.table, names, self.whole.database, are_needless=is_proved)
        if any(index.is_partitioned for index in self.indexes):
            cost += " Dropping a partitioned index locks the table for a moment."
        expect = f"{units.size(self.size_bytes)} is given back, and writes maintain fewer indexes."
        return Fix(action, "approval", f"drop {self.name}", cost, expect)


_CANDIDATES_QUERY = Query("checkup_index_candidates", _Candidate)


def _candidates(survey: Survey, database: str) -> list[tuple[WholeTable, _Candidate]]:
    """For an index that was built while its table was empty, the catalog has no size until the first vacuum."""
    tables = survey.tables(database)
    return [
        (whole, one._replace(pages=max(one.pages, whole.rows / ENTRIES_A_PAGE) if one.pages <= 2 else one.pages))
        for one in survey.rows(_CANDIDATES_QUERY, database)
        if (whole := tables.whole_of(one.table_oid)) and not whole.root.is_of_extension
    ]


def _spares(
    survey: Survey,
    reader: Reader,
    kind: str,
    candidates: list[tuple[WholeTable, _Candidate]],
    choose: Callable[[Table], list[list[Index]]],
) -> Iterator[tuple[int, _Spare]]:
    """`choose` gives lists of a table's indexes. Each result comes with the place of its list."""
    pages, wholes = Counter[str](), {whole.name: whole for whole, _ in candidates}
    for whole, one in candidates:
        pages[whole.name] += round(one.pages)
    for whole, _ in survey.worst(kind, ((wholes[name], None) for name in sorted(pages, key=lambda n: (-pages[n], n)))):
        if (table := survey.definition_of(reader, whole)) is None:
            continue
        for place, chosen in enumerate(choose(table)):
            valid = [index for index in chosen if index.is_valid]
            groups = [[index] for index in valid if index.table_oid == whole.root.oid]
            for group in filter(None, [*groups, [index for index in valid if index.table_oid != whole.root.oid]]):
                sizes = sizes_of(reader, [one.oid for index in group for one in table.family_of(index.name)])
                yield place, _Spare(survey, whole, table, group, sum(sizes.values()))


def find_duplicates(survey: Survey, database: str) -> Iterator[Finding]:
    if not (candidates := [one for one in _candidates(survey, database) if one[1].has_twin]):
        return
    with survey.read(database) as reader:

        def copies(table: Table) -> list[list[Index]]:
            return [spare_indexes(reader, table, _NOT_ASKED).copies]

        for _, spare in _spares(survey, reader, "duplicate_index", candidates, copies):
            first, going = spare.indexes[0], spare_indexes(reader, spare.table, _NOT_ASKED).copies
            kept = next(one for one in spare.table.indexes if first.is_copy_of(one) and one not in going)
            summary = f"The index {first.name} is a copy of {kept.name}."
            if spare.indexes[1:]:
                summary = f"{len(spare.indexes):,} indexes on partitions of {spare.whole.name} are copies of others."
            evidence = f"{kept.name} has the same columns, order, operator classes and condition, and stays."
            fix = spare.drop("none; queries use the copy that stays.", is_proved=True)
            yield spare.finding("duplicate_index", spare.size_bytes >= NOTICEABLE_BYTES, summary, evidence, fix)


def find_overlapping(survey: Survey, database: str) -> Iterator[Finding]:
    """A B-tree on (a, b) serves what one on (a) does. The narrower one is faster, so it is never more than a hint."""
    candidates = [one for one in _candidates(survey, database) if one[1].has_rival and _has(one[1], NOTABLE_BYTES)]
    if not candidates:
        return
    with survey.read(database) as reader:

        def narrower(table: Table) -> list[list[Index]]:
            copies = spare_indexes(reader, table, _NOT_ASKED).copies
            own = (one for one in table.indexes if one.name == one.root_name and one not in copies)
            return [[one for one in own if not one.enforces_something and not is_ours(one) and _wider(table, one)]]

        for _, spare in _spares(survey, reader, "overlapping_index", candidates, narrower):
            if spare.size_bytes >= NOTABLE_BYTES and (wider := _wider(spare.table, spare.indexes[0])):
                summary = f"{wider.name} begins with the columns of {spare.name}, and can serve the same queries."
                evidence = f"{wider.name} is {without_literals(index_body(wider.definition))}."
                fix = spare.drop("its queries read the wider index, which is a little slower.", is_proved=False)
                fix = fix.as_advice("only you can weigh those reads against the writes")
                finding = spare.finding("overlapping_index", False, summary, evidence, fix)
                yield replace(finding, avoid="drop both.")


def _has(candidate: _Candidate, size_bytes: int) -> bool:
    return candidate.pages * PAGE_BYTES >= size_bytes


def _wider(table: Table, index: Index) -> Index | None:
    """Of a used index and an unused wider one, it is the wider one that can go."""

    def is_needed(one: Index) -> bool:
        return one.enforces_something or any(member.scans for member in table.family_of(one.root_name))

    rivals = (one for one in table.indexes if one.table_oid == index.table_oid and one.is_valid and one != index)
    wider = (one for one in rivals if covers(one.shape, index.shape) and not covers(index.shape, one.shape))
    return next((one for one in wider if one.method == "btree" and is_needed(one) >= is_needed(index)), None)


def find_unused(survey: Survey, database: str) -> Iterator[Finding]:
    candidates = [one for one in _candidates(survey, database) if one[1].is_unscanned]
    candidates = [one for one in candidates if _has(one[1], NOTICEABLE_BYTES)]
    if not candidates:
        return
    with survey.read(database) as reader:
        use = read_index_use(reader, survey.target, database)
        # A week from now, this shows that they are at least that old, even where no service runs.
        with suppress(StoreError):
            record_unscanned(reader, survey.target, database, survey.now)
        if not use.are_counters_complete:
            fix = "compare idx_scan in pg_stat_user_indexes on the primary and each standby, over a week or more."
            survey.miss(f"Indexes that show no scan cannot be called unused, since {use.doubt}", fix)
            return

        def unscanned(table: Table) -> list[list[Index]]:
            found = spare_indexes(reader, table, use)
            return [found.unused, found.undecided]

        for may_be_new, spare in _spares(survey, reader, "unused_index", candidates, unscanned):
            if spare.size_bytes >= NOTICEABLE_BYTES:
                yield _unused(survey, spare, may_be_new=bool(may_be_new))


def _unused(survey: Survey, spare: _Spare, *, may_be_new: bool) -> Finding:
    summary = f"No query has used {spare.name} {survey.counted(spare.whole.database)}."
    fix = spare.drop("a job that runs more rarely than that may need it.", is_proved=True)
    if may_be_new:
        evidence = "The server has no standby. The catalog does not say when an index was built, so it may be new."
        fix = fix.as_advice("it has not yet seen the index go unused for a week")
        finding = spare.finding("unused_index", False, summary, evidence, fix)
        return replace(finding, variant="new" if finding.subject == spare.whole.artifact else "")
    evidence = "The server has no standby, and pgmedic saw it unscanned over a week ago too."
    is_costly = spare.size_bytes >= LARGE_BYTES or spare.whole.indexed_writes >= MANY_WRITES
    return spare.finding("unused_index", is_costly, summary, evidence, fix)
