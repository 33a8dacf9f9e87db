"""The few indexes that would save the whole workload most, by pg_stat_statements' totals.

No statement of the application is run. It is planned if the role may read its tables, and else judged by its text.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from diagnosis.checkup.findings import Finding, Harm
from diagnosis.checkup.index_builds import build_fix
from diagnosis.checkup.survey import OutOfTime, Survey
from diagnosis.checkup.tables import Tables, WholeTable
from diagnosis.fixes.index_fixes import BLOCKING_BUILD
from diagnosis.fixes.measures import StatementSpeedsUp
from diagnosis.tools.indexes.scans import trials_without_plan
from diagnosis.tools.indexes.trials import MIN_BLOCKS_PER_CALL, MIN_COST_SHARE, IndexTrial, index_trials
from diagnosis.tools.inputs import PlannedStatement
from diagnosis.tools.statements.nested import plans_inside
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.statements import StatementCollector
from monitor.db.reader import Query, Reader
from monitor.db.transactions import OWN_MARK
from monitor.errors import CannotSee, QueryFailed, Unreachable
from monitor.sql.classification import FETCHES, WRITES
from monitor.sql.names import outline_of
from monitor.sql.parser import InvalidSql
from monitor.sql.redaction import shortened_sql
from monitor.workload.statements import StatementLoad
from profiler.plans.accesses import read_accesses
from profiler.plans.explain import plan_statement
from profiler.plans.scan_counts import CountedLookup, rows_in

STATEMENTS_JUDGED, INDEXES_OFFERED, STATEMENTS_SHOWN = 40, 5, 3
MIN_CALLS = 3
MIN_SHARE, MIN_SECONDS = 0.02, 0.1
"""Of the workload's time, and in all. An index that saves less is not worth its writes."""
WARNING_SHARE, WARNING_CALLS = 0.1, 20
WARNING_CALL_SECONDS, WARNING_LOAD = 0.005, 0.05
"""A warning needs a saving that a client would notice in each call, or else that share of a core."""
QUOTED_LENGTH = 160
# Asked beforehand, since a denied EXPLAIN is an error in the server's log.
_MAY_READ = "SELECT bool_or(has_table_privilege(oid, 'SELECT')) FROM pg_class WHERE relname = ANY (%s::name[])"


class _Totals(NamedTuple):
    key: str
    database: str
    role: str
    text: str
    calls: float
    seconds: float
    rows: float
    blocks: float
    all_seconds: float
    """Of the whole workload."""
    counted_seconds: float

    @property
    def load(self) -> StatementLoad:
        return StatementLoad(
            Artifact(ArtifactType.QUERY, self.key, self.database),
            self.text,
            role=self.role,
            calls=self.calls,
            counted_seconds=self.seconds,
            rows=self.rows,
            blocks=self.blocks,
            seconds=max(1, self.counted_seconds),
        )


@dataclass(frozen=True)
class _Saving:
    """What one index would save one statement."""

    totals: _Totals
    trial: IndexTrial
    search_path: str
    basis: str

    @property
    def seconds(self) -> float:
        trial, design = self.trial, self.trial.design
        spared = 0.5 if design.heap_blocks else 1 - design.rows_needed / design.rows_read
        return self.totals.seconds * min(trial.share * spared, 1 - (trial.cost_ratio or 0))

    def comes_with(self, other: "_Saving") -> bool:
        """Whether the other's index would serve this statement too."""
        same_table = self.trial.table.relation.oid == other.trial.table.relation.oid
        return self is other or (same_table and self.trial.design.fits(other.trial.design.shape))


_TOTALS_QUERY = Query("checkup_statements", _Totals)


def _heaviest(survey: Survey) -> list[_Totals] | None:
    """None where they are not counted."""
    target, values = survey.target, survey.values
    if values.get("pg_stat_statements.track", "none") == "none" or values["compute_query_id"] == "off":
        return None
    if target.statements_home is None:
        StatementCollector(target).probe(survey.now)
    if (home := target.statements_home) is None:
        return None
    with survey.read(home.database) as reader:
        limits = {"min_calls": MIN_CALLS, "min_blocks": MIN_BLOCKS_PER_CALL, "most": STATEMENTS_JUDGED}
        return reader.rows(_TOTALS_QUERY, schema=home.schema, databases=target.databases(), own=OWN_MARK, **limits)


def find_best_indexes(survey: Survey, database: str) -> Iterator[Finding]:
    if (heaviest := survey.once(_heaviest)) is None:
        survey.database = None
        fix = "add it to shared_preload_libraries, restart, and run CREATE EXTENSION pg_stat_statements."
        survey.miss("Missing indexes cannot be found, since pg_stat_statements is not counting", fix)
        return
    worth = (one for one in heaviest if one.database == database and one.seconds >= MIN_SHARE / 4 * one.all_seconds)
    if not (statements := [one for one in worth if one.load.command in (*FETCHES, *WRITES, "CALL")]):
        return
    tables, savings = survey.tables(database), list[_Saving]()
    try:
        with survey.read(database) as reader:
            for totals in statements:
                survey.require_time()
                savings += _savings(survey, reader, tables, totals)
    except OutOfTime:  # The heaviest statements have been judged.
        yield from _best(survey, tables, savings)
        raise
    yield from _best(survey, tables, savings)


def _savings(survey: Survey, reader: Reader, tables: Tables, totals: _Totals) -> list[_Saving]:
    statement = totals.load
    for judge in (_by_plan, _by_counters):
        try:
            with reader.attempt(undo=True):
                found = judge(survey, reader, tables, totals)
        except Unreachable:
            raise
        except (CannotSee, InvalidSql) as failure:
            if isinstance(failure, QueryFailed) and failure.is_timeout:
                break
            continue
        lacking = (one for one in found if one.trial.part in one.trial.design.parts_without(one.trial.table))
        return [
            one
            for one in lacking
            if one.trial.share >= MIN_COST_SHARE and one.trial.is_costly_for(statement) and one.trial.would_help
        ]
    fix = "run the check-up again when no table is locked, or look at its plan with EXPLAIN."
    survey.miss(f"The heavy statement {statement.artifact.id} could not be judged", fix)
    return []


def _by_plan(survey: Survey, reader: Reader, tables: Tables, totals: _Totals) -> list[_Saving]:
    statement, names = totals.load, [name.name for name in outline_of(totals.text).relations]
    if not survey.facts.can_read_data and not reader.run(_MAY_READ, (names,))[0][0]:
        unseen = "Statements were not planned, so indexes were judged by their text alone, and not inside functions"
        survey.note(unseen, f"GRANT pg_read_all_data TO {survey.facts.role};")
        raise CannotSee("The role cannot read the tables.")
    found = []
    if statement.command != "CALL":
        # Each wrong guess at a value's type would be an error in the server's log.
        plan = plan_statement(reader, statement, guesses_types=False)
        planned = PlannedStatement(statement, plan, read_accesses(reader, plan.root))
        path = plan.settings["search_path"]
        found = [_Saving(totals, trial, path, "its plan") for trial in index_trials(reader, planned)]
    if not found:
        with suppress(QueryFailed), reader.attempt(undo=True):
            for inner in plans_inside(reader, statement)[:1]:
                path, basis = inner.plan.settings["search_path"], "the plan of a statement in its function"
                found += [_Saving(totals, _bounded(one, totals), path, basis) for one in index_trials(reader, inner)]
    return found


def _bounded(trial: IndexTrial, totals: _Totals) -> IndexTrial:
    """Without the statement's whole plan, the scan's share is that of its pages in the blocks that a call reads."""
    pages = trial.table.pages * trial.design.rows_read / max(1, sum(map(rows_in, trial.table.parts)))
    blocks = totals.blocks / totals.calls
    # A call that reads far less than the scan would is not making it.
    return replace(trial, share=min(trial.share, pages / blocks) if 2 * blocks >= pages else 0)


def _by_counters(survey: Survey, reader: Reader, tables: Tables, totals: _Totals) -> list[_Saving]:
    statement = totals.load
    rates = defaultdict(float, {part.oid: part.rows_read / statement.seconds for part in tables.parts.values()})
    counted, trials = trials_without_plan(reader, statement, rates)
    basis = "its text and the table's counters"
    return [_Saving(totals, _bounded(_as_now(one, counted), totals), "pg_catalog", basis) for one in trials]


def _as_now(trial: IndexTrial, counted: list[CountedLookup]) -> IndexTrial:
    """The totals may be of scans that an index, built since, has ended."""
    (lookup, *_), read = (one for one in counted if one.lookup.table is trial.table), trial.design.rows_read
    for index in (one for one in trial.table.indexes_on(trial.part) if one.is_valid and not one.predicate):
        tests = [one for one in trial.design.conditions if one.key == index.keys[0] and one.operator == "="]
        if tests:
            read = min(read, lookup.share(tests) * sum(map(rows_in, trial.table.parts)))
    return replace(trial, design=replace(trial.design, rows_read=max(1, read)))


def _total(savings: list[_Saving]) -> float:
    return sum(one.seconds for one in savings)


def _best(survey: Survey, tables: Tables, savings: list[_Saving]) -> Iterator[Finding]:
    """Each time, the index that saves most for the statements that none before it serves."""
    savings = [one for one in savings if survey.only_table in (None, one.trial.table.relation.name)]
    for _ in range(len(savings) if survey.only_table else INDEXES_OFFERED):
        choices = [(best, [one for one in savings if one.comes_with(best)]) for best in savings]
        if not choices:
            return
        best, served = max(choices, key=lambda choice: (_total(choice[1]), -len(choice[0].trial.design.columns)))
        if _total(served) < max(MIN_SECONDS, MIN_SHARE * best.totals.all_seconds):
            return
        savings = [one for one in savings if all(one is not other for other in served)]
        if whole := tables.whole_of(best.trial.table.relation.oid):
            yield _finding(survey, whole, best, sorted(served, key=lambda one: -one.seconds))


def _finding(survey: Survey, whole: WholeTable, best: _Saving, served: list[_Saving]) -> Finding:
    design, first, saved = best.trial.design, served[0].totals, _total(served)
    statements = {one.totals.key: one.totals for one in served}
    share, calls = min(1, saved / first.all_seconds), sum(one.calls for one in statements.values())
    is_felt = saved / calls >= WARNING_CALL_SECONDS or saved / max(1, first.counted_seconds) >= WARNING_LOAD
    is_sure = not served[0].trial.design.is_guess
    expect = "its statements read far fewer rows."
    fix = build_fix(survey, whole, best.trial.table, design, best.search_path, expect)
    measure = StatementSpeedsUp.of(first.load).model_copy(update={"may_be_idle": True})
    return Finding(
        "missing_index",
        whole.artifact,
        "warning" if share >= WARNING_SHARE and calls >= WARNING_CALLS and is_felt and is_sure else "info",
        Harm.SLOWNESS,
        f"{design.sort.replace('a', 'A', 1)} on {whole.name} {design.listing} would save an estimated "
        f"{units.percent(share)} of the time that the server's statements take.",
        (
            f"That is about {units.duration(saved)} of {units.duration(first.all_seconds)}, in "
            f"{units.counted(len(statements), 'statement')}, over the last {units.duration(first.counted_seconds)}.",
            *map(_evidence, served[:STATEMENTS_SHOWN]),
        ),
        (replace(fix, measure=measure),),
        extent=share,
        is_estimate=True,
        avoid=BLOCKING_BUILD,
        variant=f"{design.method} {design.listing}",
        table=whole.name,
    )


def _evidence(saving: _Saving) -> str:
    totals, text = saving.totals, shortened_sql(saving.totals.text, QUOTED_LENGTH)
    return (
        f"`{text}` (query:{totals.key}) ran {units.counted(totals.calls, 'time')}, "
        f"at {units.duration(totals.seconds / totals.calls)} a call. Judged by {saving.basis}: {saving.trial.summary}"
    ) + (" That is a guess, since its values are not known." if saving.trial.design.is_guess else "")
