"""Puts a rewrite to the server: it must plan, and where the query can be run, be faster and return as many rows."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from monitor.db.reader import Reader
from monitor.errors import CannotSee
from monitor.sql.tokens import parameter_numbers, replace_parameters
from monitor.workload.statements import StatementLoad
from profiler.plans.experiment import BUDGET_SECONDS, CLEAR_GAIN, Experiments
from profiler.plans.explain import Plan, plan_statement
from profiler.plans.listing import listing
from profiler.plans.measured import MeasuredPlan, loops, rows_kept, rows_read
from profiler.rewrites.rules import Rule
from profiler.rewrites.statement import Rewrite, Statement
from profiler.statements.reading_form import reading_form, typed_variants

MAX_LENGTH = 20_000
"""Nobody would review the rewrite of a longer statement in a report."""
MAX_CANDIDATES = 4
MIN_GAIN = 1.5
"""Times as fast. Less is not worth a change in the application, and may be noise."""
MIN_ESTIMATED_GAIN = 2


@dataclass(frozen=True)
class Timing:
    before: float
    after: float
    rows: float
    reads_less: bool
    """It handles under half as many rows, which a busy host cannot feign."""

    @property
    def is_clear(self) -> bool:
        return self.reads_less and CLEAR_GAIN * self.after <= self.before


@dataclass(frozen=True)
class Offer:
    """It holds no literal."""

    rule: str
    rewrite: Rewrite
    cost: float
    plan: tuple[str, ...]
    timing: Timing | None = None


@dataclass(frozen=True)
class Candidate:
    offer: Offer
    runnable: str | None
    """With the original's literals and parameters. None if it cannot be run in the original's place."""
    seems_better: bool


def planned_rewrites(
    reader: Reader, load: StatementLoad, plan: Plan, rules: Iterable[Rule], cast: Collection[tuple[int, str]] = ()
) -> list[Candidate]:
    """Those that the server can plan. `plan` is the original's."""
    if not (text := _planned_text(load, plan)) or len(text) > MAX_LENGTH:
        return []
    statement = Statement(reader, text, plan.settings["search_path"], cast)
    # A rewrite may call a function more or less often.
    if any(function.is_volatile for function in statement.functions.values()):
        return []
    found = []
    for name, rewrite in islice(((rule.__name__, one) for rule in rules for one in rule(statement)), MAX_CANDIDATES):
        with suppress(CannotSee):
            literals = {number: one for number, one in statement.literals.items() if number not in rewrite.lists}
            own, *trial = (
                plan_statement(reader, replace(load, text=replace_parameters(sql, literals), example=None))
                for sql in filter(None, (rewrite.sql, rewrite.trial_sql))
            )
            runnable = (trial or [own])[0].form.sql
            takes_same = rewrite.is_comparable and parameter_numbers(runnable) == parameter_numbers(plan.form.sql)
            offer = Offer(name, rewrite, own.root.cost, listing(own.root, {}))
            seems_better = not rewrite.is_comparable or MIN_ESTIMATED_GAIN * own.root.cost <= plan.root.cost
            found.append(Candidate(offer, runnable if takes_same else None, seems_better))
    return found


def _planned_text(load: StatementLoad, plan: Plan) -> str | None:
    """The rewrite is run with the values of that text."""
    for text in (*([load.example.query] if load.example and not load.example.is_query_cut else []), load.text):
        with suppress(CannotSee):
            if plan.form.sql == (sql := reading_form(text).sql) or plan.form.sql in typed_variants(sql):
                return text
    return None


def measured_offers(
    reader: Reader, experiments: Experiments, load: StatementLoad, original: MeasuredPlan, found: Iterable[Candidate]
) -> Iterator[Offer]:
    """`original` is the run that `experiments` has made."""
    for candidate in found:
        if not candidate.runnable or experiments.spent_seconds >= BUDGET_SECONDS:
            yield from [candidate.offer] if candidate.seems_better else []
        elif run := experiments.rerun(reader, load, {}, candidate.runnable):
            timing = _timing(original, run, finds_values=candidate.offer.rewrite.trial_sql is not None)
            if timing.rows == rows_kept(original.root) and MIN_GAIN * timing.after <= timing.before:
                plan = candidate.offer.plan if candidate.offer.rewrite.trial_sql else listing(run.root, {}, run)
                yield replace(candidate.offer, timing=timing, plan=plan)


def _timing(original: MeasuredPlan, run: MeasuredPlan, *, finds_values: bool) -> Timing:
    """The work of finding the values that an application would have at hand is left out."""
    ctes = [node for node in run.root.children if node.fields.get("Subplan Name", "").startswith("CTE ")]
    extra = ctes[-1:] if finds_values else []
    seconds = run.seconds - sum(node.fields["Actual Total Time"] * loops(node) for node in extra) / 1000
    left_out = {below for node in extra for below in node.walk()}
    handled = sum(rows_read(node) for node in run.root.walk() if node not in left_out)
    reads_less = 2 * handled <= sum(map(rows_read, original.root.walk()))
    return Timing(original.seconds, max(0, seconds), rows_kept(run.root), reads_less)
