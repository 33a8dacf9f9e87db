"""What a trial loses on its way to a passing check, and whether there is evidence that it was right to go."""

from contextlib import suppress
from dataclasses import dataclass

from monitor.data.checks import Check, run_check
from monitor.errors import CannotSee
from monitor.signals import Flaw
from profiler.data.case import Concern, Pipeline
from profiler.data.corrections.row_counts import Census, CensusTaker, Loss, Tally
from profiler.data.corrections.substitution import Substitution
from profiler.data.corrections.suspicions import Evidence, Method, Rebuilding, Suspicion, Variant
from profiler.data.lineage.datasets import Field, quoted
from profiler.data.lineage.naming import looks_like_a_key
from profiler.data.profiles.table_profile import has_grown

SHRINKAGE = 0.02
"""Of a relation's rows, which may go in the ordinary way between a snapshot and a trial."""


@dataclass(frozen=True)
class CountedLosses:
    before: Census
    after: Census
    losses: tuple[Loss, ...]
    """Those that nothing justifies."""


def nudged(value: str, field: Field, sign: str) -> str | None:
    """Wrong by so little that only a check which knows the right value would notice."""
    if field.family == "time":
        return f"({value}) {sign} interval '{'1 day' if field.type == 'date' else '15 minutes'}'"
    if field.family == "integer":
        return f"({value}) {sign} 1"
    return f"({value}) * (1 {sign} 0.001) {sign} 0.01" if field.is_numeric else None


def all_pass(pipeline: Pipeline, checks: list[Check], substitution: Substitution) -> bool:
    """A check that cannot run has noticed nothing."""
    reader = pipeline.lineage.reader
    with suppress(CannotSee), pipeline.planning():
        queries = {check: pipeline.substituter.rewritten(check.query, substitution) for check in checks}
        return all(run_check(reader, check, query).verdict in ("passed", "broken") for check, query in queries.items())
    return True


class LossChecker:
    """For one variant of one suspicion."""

    def __init__(
        self, pipeline: Pipeline, suspicion: Suspicion, variant: Variant, change: Substitution, cleared: list[Concern]
    ) -> None:
        self._pipeline, self._lineage, self._change = pipeline, pipeline.lineage, change
        self._suspicion, self._variant, self._cleared = suspicion, variant, [one.check for one in cleared]

    def counted(self, concerns: list[Concern]) -> CountedLosses:
        """Raises CannotSee if it could not be counted."""
        pipeline = self._pipeline
        checks = [one.check for one in concerns if one.sort != "report"]
        outputs = [one.check for one in concerns if one.sort == "report"]
        taker = CensusTaker(pipeline.substituter, checks, self._change, outputs=outputs)
        with pipeline.planning():
            before, after = (taker.count(is_changed=is_so, known=pipeline.counts) for is_so in (False, True))
        losses = [loss for loss in taker.losses(before, after) if not self._is_as_when_healthy(loss, after)]
        partial = [loss for loss in losses if loss.what != "values" and not loss.is_total]
        if partial and self._drops_only_surplus_rows():
            losses = [loss for loss in losses if loss not in partial]
        return CountedLosses(before, after, tuple(losses))

    def _is_as_when_healthy(self, loss: Loss, after: Census) -> bool:
        """Taking back what is new may also take away what came with it. That a guess lands there proves nothing."""
        variant = self._variant
        if variant.method is not Method.REPAIR or not variant.is_known or self._suspicion.grade is not Evidence.NEW:
            return False
        if loss.what == "comparisons" or self._suspicion.flaw is Flaw.COPIES:
            return False
        healthy, tally = self._healthy_tally(loss.place), after.tallies[loss.place]
        if loss.column is None:
            return tally.rows >= (1 - SHRINKAGE) * healthy.rows if healthy else not loss.is_total
        if loss.is_total or healthy is None or loss.column not in healthy.values:
            return False
        return not has_grown(tally.nulls(loss.column) / tally.rows, healthy.nulls(loss.column) / max(1, healthy.rows))

    def _healthy_tally(self, relation: str) -> Tally | None:
        snapshot = self._pipeline.healthy(relation)
        return snapshot.tally if snapshot else None

    def _drops_only_surplus_rows(self) -> bool:
        suspicion, variant = self._suspicion, self._variant
        if suspicion.flaw is Flaw.COPIES:  # Two sales can be alike in every column.
            return variant.is_proved or (variant.is_known and self.checks_miss_rows())
        if variant.method is not Method.REPAIR:
            return False
        # What a stored result holds beyond its inputs is weighed when the suspicion is raised.
        if isinstance(variant.correction, Rebuilding):
            return True
        return (suspicion.flaw is Flaw.JOIN and self._keeps_every_key()) or self.checks_miss_rows()

    def _keeps_every_key(self) -> bool:
        """A join that no longer multiplies rows still gives each of them once."""
        relation = self._lineage.dataset(self._suspicion.relation)
        plain = [field for field in relation.fields if field.family in ("integer", "text", "time")]
        if not (keys := [field for field in plain if looks_like_a_key(field.name)] or plain):
            return False
        query = f"SELECT {', '.join(f'count(DISTINCT {key.quoted})' for key in keys)} FROM {relation.name}"
        with self._pipeline.planning():
            (before,), (after,) = (
                self._lineage.reader.guarded(
                    self._pipeline.substituter.rewritten(query, change), self._lineage.target.data.check_timeout
                )
                for change in (Substitution(), self._change)
            )
        return bool(after[before.index(max(before))] >= max(before))

    def _passes_with(self, columns: str, where: str) -> bool:
        """With the corrected relation as `t`."""
        relation, change = self._suspicion.relation, self._change
        if relation in change.definitions:
            spoiled = f"SELECT {columns} FROM ({change.definitions[relation]}) AS t WHERE {where}"
            return all_pass(self._pipeline, self._cleared, change | Substitution(definitions={relation: spoiled}))
        spoiled = f"SELECT {columns} FROM ({change.rows.get(relation, f'SELECT * FROM {relation}')}) AS t WHERE {where}"
        return all_pass(self._pipeline, self._cleared, change | Substitution({relation: spoiled}))

    def checks_miss_rows(self) -> bool:
        """They would notice if rows were missing, so their passing says that those which went were too many."""
        return not all(self._passes_with("*", kept) for kept in ("false", "hashtext(ROW(t.*)::text) % 5 <> 0"))

    def checks_know_the_figures(self) -> bool:
        """For a changed definition. Otherwise they only hold its figures within bounds, as many a wrong one would."""
        step = self._lineage.step(self._suspicion.relation)
        if (misses_rows := self.checks_miss_rows()) or step is None or step.parsed is None:
            return misses_rows
        names = [parts[0].alias_or_name for parts in step.parsed.outputs]
        fields = [step.output.columns.get(column) for column in step.columns]

        def columns(sign: str) -> str:
            values = (
                nudged(quoted(name), field, sign) if field and field.is_numeric and not looks_like_a_key(name) else None
                for name, field in zip(names, fields, strict=False)
            )
            return ", ".join(
                f"{value or quoted(name)} AS {quoted(name)}" for name, value in zip(names, values, strict=False)
            )

        return not any(self._passes_with(columns(sign), "true") for sign in "+-")
