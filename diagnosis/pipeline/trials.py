"""Tests a suspicion: would the symptom go if this were put right?"""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from enum import IntEnum

from monitor.checks import Check, CheckResult, run_check
from monitor.errors import CannotSee
from profiler.pipeline.case import Concern, Pipeline
from profiler.pipeline.substitution import Substitution
from profiler.pipeline.suspicions import Grade, Nature, Redefinition, Suspicion, Variant

MOST_ROWS = 0.9
FEWER_ROWS = 0.95


class Effect(IntEnum):
    NONE = 0
    UNTESTED = 1
    TOUCHES = 2
    COVERS = 3
    """It changes nearly every failing row, takes some away, or lets a check run that could not."""
    CLEARS = 4


class Proof(IntEnum):
    """How far a trial and the evidence before it go together."""

    NONE = 0
    ON_THE_PATH = 1
    CLEARS_BY_DROPPING_ROWS = 2
    COVERS = 3
    CLEARS = 4
    BACKED_AND_ISOLATED = 5
    """The check passes without the odd rows."""
    BACKED_AND_CLEARS = 6


@dataclass(frozen=True, eq=False)
class Trial:
    suspicion: Suspicion
    variant: Variant | None
    substitution: Substitution
    effects: dict[Concern, Effect]
    rivals: int = 0
    """Other repairs of the same suspicion that clear as much."""
    broken: tuple[str, ...] = ()
    """Checks that pass now, and would not."""
    drops_rows: bool = False
    rests_on_guesses: bool = False
    """It went through a load with unproved guesses in it, so even the right correction may not clear a check."""

    @property
    def cleared(self) -> list[Concern]:
        return [concern for concern, effect in self.effects.items() if effect is Effect.CLEARS]

    def proof(self, concern: Concern) -> Proof:
        suspicion, variant, effect = self.suspicion, self.variant, self.effects.get(concern, Effect.NONE)
        is_backed, is_of_rows = suspicion.grade >= Grade.STRONG, not self.is_redefinition
        if concern not in self.effects or (concern.sort == "statement" and not is_backed):
            return Proof.NONE
        if concern.sort == "report":
            is_sure = is_backed and (is_of_rows or bool(variant and variant.is_known))
            if is_sure and effect is Effect.UNTESTED:
                return Proof.ON_THE_PATH
            return Proof.COVERS if is_sure and effect >= Effect.TOUCHES else Proof.NONE
        if effect is Effect.CLEARS and variant:
            return self._proof_by_clearing(variant)
        if effect is Effect.COVERS and is_backed:
            return Proof.COVERS
        # Late rows belong to earlier days too, so no cut-off can clear the check.
        if effect is Effect.COVERS and suspicion.is_stopped_feed:
            return Proof.ON_THE_PATH
        # A check whose one row holds no figures cannot show that anything has changed.
        is_unseen = effect is not Effect.NONE or (
            concern.result.rows == 1 and variant and variant.nature is Nature.STAND_IN
        )
        is_fresh = suspicion.grade is Grade.NEW or (is_backed and effect is Effect.UNTESTED)
        is_inexact = is_of_rows or effect is Effect.UNTESTED or self.rests_on_guesses
        return Proof.ON_THE_PATH if is_unseen and is_fresh and is_inexact else Proof.NONE

    def _proof_by_clearing(self, variant: Variant) -> Proof:
        grade, is_dropping = self.suspicion.grade, self.drops_rows or variant.nature is Nature.EXCLUSION
        if grade >= Grade.STRONG:
            return Proof.BACKED_AND_ISOLATED if variant.nature is Nature.EXCLUSION else Proof.BACKED_AND_CLEARS
        if self.broken or (grade is Grade.GUESS and (self.rivals or is_dropping)):
            return Proof.NONE
        return Proof.CLEARS_BY_DROPPING_ROWS if is_dropping else Proof.CLEARS

    @property
    def is_redefinition(self) -> bool:
        return bool(self.variant and isinstance(self.variant.correction, Redefinition))

    @property
    def best_proof(self) -> Proof:
        return max(map(self.proof, self.effects), default=Proof.NONE)


class Bench:
    """Runs the trials of one tool call."""

    def __init__(self, pipeline: Pipeline, seconds: float) -> None:
        self._pipeline, self._deadline = pipeline, time.monotonic() + seconds
        self._controls: dict[tuple[Concern, tuple[str, ...]], CheckResult] = {}

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def run(self, check: Check, substitution: Substitution) -> CheckResult:
        """A stand-in has no statistics, and the planner may take it for one row. On small tables, hashing is safe."""
        reader, query = self._pipeline.lineage.reader, self._pipeline.substituter.rewritten(check.query, substitution)
        with reader.without_nested_loops() if self._pipeline.is_small else nullcontext():
            return run_check(reader, check, query)

    def test(self, suspicion: Suspicion) -> Trial:
        concerns = self._pipeline.concerns_of(suspicion.relation)
        untested = Trial(suspicion, None, Substitution(), dict.fromkeys(concerns, Effect.UNTESTED))
        trials: list[Trial] = []
        for variant in suspicion.variants:
            cleared = [trial for trial in trials if trial.cleared]
            is_rival = variant.nature is Nature.REPAIR and not any(t.variant and t.variant.is_known for t in cleared)
            if (cleared and not is_rival) or len(cleared) > 1:
                break
            if trials and self.is_out_of_time:
                return replace(max(trials, key=_worth), rivals=1)
            trials.append(self._try(suspicion, variant, concerns))
        best = max(trials, key=_worth, default=untested)
        return (
            replace(best, rivals=sum(_worth(trial) == _worth(best) for trial in trials) - 1) if best.cleared else best
        )

    def _try(self, suspicion: Suspicion, variant: Variant, concerns: list[Concern]) -> Trial:
        effects, rebuilt = {}, list(variant.substitution.rebuilt)
        for concern in concerns:
            found = []
            for substitution in self._ways_to(concern, suspicion, variant.substitution):
                found.append((self._effect(concern, variant, substitution), substitution))
                if found[-1][0] is Effect.CLEARS:
                    break
            effects[concern], way = max(found, key=lambda one: one[0])
            rebuilt += way.rebuilt if effects[concern] > Effect.UNTESTED else ()
            # One guess among many is worth no second check, unless it has cleared the first.
            if suspicion.grade is Grade.GUESS and Effect.CLEARS not in effects.values():
                break
        whole = variant.substitution | Substitution(rebuilt=tuple(rebuilt))
        is_unproved = any(one and one.is_unproved for one in map(self._pipeline.substituter.rebuild_of, rebuilt))
        trial = Trial(suspicion, variant, whole, effects, rests_on_guesses=is_unproved)
        if variant.nature is not Nature.REPAIR or trial.best_proof is Proof.NONE:
            return trial
        try:
            drops_rows = _may_hide_the_fault(trial) and (self._empties(trial) or self._only_drops_rows(trial))
        except CannotSee:  # The symptom may be that the view cannot be read as it is.
            drops_rows = True
        if drops_rows:
            trial = replace(
                trial, drops_rows=True, suspicion=replace(suspicion, grade=min(suspicion.grade, Grade.WEAK))
            )
        return replace(trial, broken=tuple(self._broken_by(trial.substitution)))

    def _ways_to(self, concern: Concern, suspicion: Suspicion, change: Substitution) -> Iterator[Substitution]:
        """With what is stored on the way left as it is, and then with that built afresh."""
        lineage, between = self._pipeline.lineage, concern.upstream.carrying(suspicion.relation)[:-1]
        stored = tuple(name for name in between if lineage.dataset(name).kind != "v")
        if not stored or self._pipeline.substituter.reaches(concern.check.query, change):
            yield change
        if stored:
            yield change | Substitution(rebuilt=stored)

    def _effect(self, concern: Concern, variant: Variant, substitution: Substitution) -> Effect:
        try:
            before, after = self._control(concern, variant, substitution), self.run(concern.check, substitution)
        except CannotSee:
            return Effect.UNTESTED
        if after.verdict == "broken" or (before.verdict == "broken" and not before.is_broken_by_data):
            return Effect.UNTESTED if after.sqlstate in ("57014", "55P03", "42501", "") else Effect.NONE
        is_quiet = after.verdict == "passed" or (after.verdict == "warned" and before.verdict == "failed")
        if concern.sort != "report" and is_quiet:
            return Effect.NONE if before.verdict == "passed" else Effect.CLEARS
        if before.verdict == "broken" and not isinstance(variant.correction, Redefinition):
            return Effect.COVERS
        if variant.nature is Nature.EXCLUSION or (before.digest, before.rows) == (after.digest, after.rows):
            return Effect.NONE
        is_fewer = after.rows < FEWER_ROWS * before.rows and not (
            isinstance(variant.correction, Redefinition) and not variant.is_known
        )
        is_most = not isinstance(variant.correction, Redefinition) and before.share_changed_in(after) >= MOST_ROWS
        return Effect.COVERS if is_fewer or (is_most and after.rows <= before.rows) else Effect.TOUCHES

    def _control(self, concern: Concern, variant: Variant, substitution: Substitution) -> CheckResult:
        """A rebuild alone may change the result. What the suspicion adds to that is what counts."""
        lineage = self._pipeline.lineage
        redefined = (name for name in substitution.definitions if lineage.dataset(name).kind != "v")
        rebuilt = tuple(
            name for name in (*substitution.rebuilt, *redefined) if name not in variant.substitution.rebuilt
        )
        if not rebuilt:
            return concern.result
        if (concern, rebuilt) not in self._controls:
            self._controls[concern, rebuilt] = self.run(concern.check, Substitution(rebuilt=rebuilt))
        return self._controls[concern, rebuilt]

    def _empties(self, trial: Trial) -> bool:
        """A check passes whatever is wrong once a relation that it reads has no rows."""
        lineage = self._pipeline.lineage
        for name in {name for concern in trial.cleared for name in lineage.parse(concern.check.query).datasets}:
            has_rows = Check(name, lineage.database, f"SELECT 1 FROM {name} LIMIT 1", lineage.target.data.check_timeout)
            if self.run(has_rows, trial.substitution).verdict == "passed" and self.run(has_rows, Substitution()).rows:
                return True
        return False

    def _only_drops_rows(self, trial: Trial) -> bool:
        """It gives fewer rows or values, and giving none at all would clear the same checks."""
        relation, lineage = trial.suspicion.relation, self._pipeline.lineage
        wanted = [column for column in self._pipeline.wanted(relation) if column in lineage.dataset(relation).columns]
        counts = ", ".join(
            ["count(*)", *(f"count({lineage.dataset(relation).columns[name].quoted})" for name in wanted)]
        )
        query, seconds = f"SELECT {counts} FROM {relation}", lineage.target.data.check_timeout
        (before,), (after,) = (
            lineage.reader.guarded(self._pipeline.substituter.rewritten(query, s), seconds)
            for s in (Substitution(), trial.substitution)
        )
        if all(now >= earlier for earlier, now in zip(before, after, strict=True)):
            return False
        empty = f"SELECT * FROM ({trial.substitution.definitions[relation]}) AS nothing WHERE false"
        emptied = trial.substitution | Substitution(definitions={relation: empty})
        return all(self.run(concern.check, emptied).verdict == "passed" for concern in trial.cleared)

    def _broken_by(self, substitution: Substitution) -> Iterator[str]:
        target = self._pipeline.lineage.target
        for check in target.checks():
            known = target.check_results.get(check.name)
            if check.database == self._pipeline.lineage.database and known and known.verdict in ("passed", "warned"):
                try:
                    if (
                        self._pipeline.substituter.reaches(check.query, substitution)
                        and self.run(check, substitution).verdict == "failed"
                    ):
                        yield check.name
                except CannotSee:
                    continue


def _may_hide_the_fault(trial: Trial) -> bool:
    """An edit that is guessed, or an old version that the checks never passed with, may just filter bad rows out."""
    if trial.variant is None or not isinstance(edit := trial.variant.correction, Redefinition):
        return False
    is_unvouched = edit.is_restoring and trial.suspicion.grade < Grade.NEW and bool(trial.cleared)
    return is_unvouched or not trial.variant.is_known


def _worth(trial: Trial) -> tuple[int, ...]:
    nature = trial.variant.nature if trial.variant else 0
    return trial.best_proof, len(trial.cleared), not trial.broken, sum(trial.effects.values()), nature
