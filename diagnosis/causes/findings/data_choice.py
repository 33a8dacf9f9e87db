"""Chooses each symptom's cause among the explanations that passed their trials. It knows no cause kinds."""

from dataclasses import dataclass, replace

from diagnosis.tools.data.trials import Explanation
from diagnosis.wrong_data.trials import MOST_ROWS, Effect, Proof
from monitor.artifacts import ArtifactType
from monitor.signals import Flaw
from profiler.data.case import DataSymptom
from profiler.data.corrections.suspicions import Evidence, Method, Rebuilding

CLOSE_PRIORS = 0.12
SLIGHT_SHARE = 0.002
_OF_A_BATCH = (Flaw.SCALE, Flaw.SHIFT)


@dataclass(frozen=True)
class Choice:
    explanation: Explanation
    is_confirmed: bool
    has_other_repair: bool = False
    """Another correction of the same object does as well."""
    question: str | None = None
    """What a person must answer to decide between it and another cause."""
    is_in_order: bool = False
    """Its place among the symptom's choices ranks it, and its proof does not."""


def choose(explanations: list[Explanation], symptom: DataSymptom) -> list[Choice]:
    """Returns several if no single explanation clears the symptom, or if its rows can be read in two ways."""
    located = [one for one in explanations if one.trial.suspicion.location and one.trial.proof(symptom) > Proof.NONE]
    passed = {name for one in located if (location := one.trial.suspicion.location) for name in location.passed}
    others = (one for one in explanations if not one.trial.suspicion.location and not _is_bystander(one))
    tried = _by_trial([one for one in others if one.trial.is_redefinition or not _is_in(one, passed)], symptom)
    if not located:
        return tried
    first, best = located[0], tried[0].explanation if tried else None
    if _is_by_elimination(first) and not first.trial.cleared:
        # It rests on no measurement of its own, so it only goes before guesses that make no check pass.
        is_explained = any(one.trial.cleared and symptom in one.trial.effects for one in explanations)
        is_needed = not (is_explained or any(one.is_confirmed or _is_new(one.explanation) for one in tried))
        return [replace(one, is_in_order=True) for one in (Choice(first, False), *tried)] if is_needed else tried
    if best and first.trial.suspicion.column is None and (readings := _two_readings(best, first)):
        return readings
    if best and _outweighs(best, first, symptom):
        return tried
    is_confirmed = first.trial.proof(symptom) is Proof.LOCATED and not _is_doubted(first, Proof.LOCATED)
    return [Choice(first, is_confirmed), *(Choice(one, False) for one in located[1:])]


def _two_readings(anomaly: Explanation, located: Explanation) -> list[Choice]:
    """A new value is bad data, or else the clause that does not expect it is at fault. The likelier comes first."""
    trial, suspicion = anomaly.trial, anomaly.trial.suspicion
    if suspicion.flaw is Flaw.LABELS and _may_be_valid(anomaly, located):
        what, is_likelier = "the new label", (_is_new(anomaly) or trial.cleared) and not _only_merges_groups(located)
    elif suspicion.flaw is Flaw.NULLS and suspicion.alternative:
        what, is_likelier = f"NULL in {suspicion.culprit.name}", False
    else:
        return []
    question = (
        f"Is {what} valid? If so, the fault is in {located.trial.suspicion.culprit.id}, which does not expect it. "
        f"If not, it is in {suspicion.culprit.id}."
    )
    order = (anomaly, located) if is_likelier and not suspicion.alternative else (located, anomaly)
    return [Choice(one, False, question=question, is_in_order=True) for one in order]


def _is_by_elimination(one: Explanation) -> bool:
    return bool(one.trial.suspicion.location and one.trial.suspicion.location.is_by_elimination)


def _is_bystander(one: Explanation) -> bool:
    """Real tables are full of anomalies, and a trial that loses rows quiets many checks."""
    trial = one.trial
    loses_rows = trial.losses and trial.variant and trial.variant.method is Method.REPAIR
    return one.is_off_the_trail and bool(loses_rows) and not _is_new(one)


def _is_in(one: Explanation, relations: set[str]) -> bool:
    """Whether it blames the stored values of one of them."""
    suspicion = one.trial.suspicion
    return suspicion.relation in relations and suspicion.column is not None and suspicion.flaw is not Flaw.NAMES


def _may_be_valid(label: Explanation, located: Explanation) -> bool:
    """Nothing shows that it stands for one of the old labels."""
    trial, location = label.trial, located.trial.suspicion.location
    would_any_label_do = location and (location.is_of_repeats or location.is_of_nulls)
    is_unproved = trial.equal_repairs or not trial.cleared or trial.doubt or would_any_label_do
    return bool(trial.suspicion.alternative or (is_unproved and not _is_known(label)))


def _only_merges_groups(located: Explanation) -> bool:
    """Making two labels one also makes their rows one, whatever they mean."""
    location = located.trial.suspicion.location
    return bool(location and location.is_of_repeats)


def _outweighs(other: Explanation, located: Explanation, symptom: DataSymptom) -> bool:
    """Whether a change or an anomaly says why the rows go wrong, or a trial says more than their trail does."""
    suspicion, own, proof = other.trial.suspicion, located.trial.suspicion, other.trial.proof(symptom)
    is_firm = located.trial.proof(symptom) is Proof.LOCATED
    if own.flaw is Flaw.PARTIAL_LOAD and own.relation in (suspicion.relation, *(suspicion.parent or ())):
        return suspicion.flaw not in (Flaw.ORPHANS, Flaw.LOST_ROWS) or (not suspicion.parent and not symptom.anomaly)
    if suspicion.is_stopped_feed and own.location and own.location.missing_from == suspicion.relation:
        return True
    if _may_remove_valid_rows(other, symptom):
        return False
    if is_firm and suspicion.flaw is Flaw.COPIES and own.flaw is not Flaw.COPIES:
        return (
            not (suspicion.rows_differ or (other.trial.losses and own.flaw is not Flaw.JOIN)) and proof >= Proof.COVERS
        )
    if suspicion.culprit == own.culprit and not other.trial.is_unchanged:
        return proof >= min(located.trial.proof(symptom), Proof.CLEARS) and (
            _is_new(other) or own.flaw is not Flaw.LATENT
        )
    if _is_new(other) and not other.trial.is_unchanged:
        return proof >= Proof.COVERS or not is_firm
    is_guess = other.trial.is_guessed_edit or other.trial.is_unchanged
    if (is_guess and is_firm) or (other.trial.doubt and (is_guess or suspicion.grade < Evidence.STRONG)):
        return False
    return proof > located.trial.proof(symptom)


def _may_remove_valid_rows(one: Explanation, symptom: DataSymptom) -> bool:
    """Its trial changes the check by taking rows away, and nothing shows that they are bad."""
    trial, suspicion = one.trial, one.trial.suspicion
    is_optional_link = suspicion.flaw is Flaw.ORPHANS and suspicion.share > MOST_ROWS and trial.doubt
    is_beside_the_point = one.is_off_the_trail or (suspicion.rows_differ and symptom not in trial.cleared)
    return bool(
        is_optional_link or (suspicion.rows_differ and suspicion.alternative) or (is_beside_the_point and trial.losses)
    )


def _by_trial(explanations: list[Explanation], symptom: DataSymptom) -> list[Choice]:
    held = [one for one in explanations if one.trial.proof(symptom) > Proof.NONE]
    # Lost parent rows are reported as the orphans that they leave.
    parents = {parent[0] for one in explanations if (parent := one.trial.suspicion.parent)}
    held = [
        one
        for one in held
        if one.trial.suspicion.flaw is not Flaw.LOST_ROWS or one.trial.suspicion.relation not in parents
    ]
    if symptom.result.verdict == "broken":  # Numbers that fail a cast are not new labels, however few distinct ones.
        unparsed = {one.trial.suspicion.culprit for one in held if one.trial.suspicion.flaw is Flaw.FORMAT}
        held = [
            one
            for one in held
            if one.trial.suspicion.flaw is not Flaw.LABELS or one.trial.suspicion.culprit not in unparsed
        ]
    held = [one for one in held if not any(_is_needless(one, other, symptom) for other in explanations)]
    if any(_is_new(one) and not one.trial.doubt and one.trial.proof(symptom) >= Proof.COVERS for one in held):
        held = [one for one in held if not one.trial.is_unchanged]
    standing = [one for one in held if not any(_only_shows(one, other, symptom) for other in held)]
    if not (ranked := sorted(standing, key=lambda one: _rank(one, symptom), reverse=True)):
        return []
    best, proof = ranked[0], ranked[0].trial.proof(symptom)
    equals = [one for one in ranked if one.trial.proof(symptom) is proof]
    if proof is Proof.COVERS:
        return _partial_causes(equals, symptom)
    is_confirmed = proof >= Proof.CLEARS and not (_is_contested(best, equals, proof) or _is_doubted(best, proof))
    return [Choice(best, is_confirmed, any(_repairs_otherwise(other, best) for other in equals[1:]))]


def settles(one: Explanation, symptom: DataSymptom) -> bool:
    """Whether the search may stop looking into the symptom."""
    trial = one.trial
    if trial.suspicion.alternative or trial.suspicion.location or _is_slight(one, symptom) or trial.is_unchanged:
        return False
    is_new = trial.suspicion.grade is Evidence.NEW and not _only_finds_the_rows(one)
    is_explained = trial.best_proof is Proof.BACKED_AND_CLEARS or is_new
    return (symptom.origin == "report" or is_explained) and trial.proof(symptom) >= Proof.COVERS


def _partial_causes(ranked: list[Explanation], symptom: DataSymptom) -> list[Choice]:
    """Each only changes the symptom. Prefers what is new since the checks last passed."""
    best_of_each = list({one.trial.suspicion.culprit: one for one in reversed(ranked)}.values())
    best_of_each = [one for one in best_of_each if not _is_slight(one, symptom)] or best_of_each
    if any(map(_is_new, best_of_each)):
        best_of_each = [one for one in best_of_each if _is_new(one) or _is_rebuild(one)]

    def is_confirmed(one: Explanation) -> bool:
        if one.trial.doubt or one.trial.suspicion.alternative or _is_slight(one, symptom):
            return False
        # Any edit changes the figures, and without a check we cannot tell which one was the mistake.
        if symptom.origin == "report" and one.trial.is_redefinition:
            suspicion = one.trial.suspicion
            is_measured = suspicion.flaw in (Flaw.JOIN, Flaw.FILTER) or suspicion.set_aside
            return len(best_of_each) == 1 and bool(is_measured or not one.trial.is_guessed_edit)
        # Merging any two labels changes the figures.
        if one.trial.suspicion.flaw is Flaw.LABELS and not (_is_new(one) or _is_known(one)):
            return False
        # Moving or scaling real values changes some rows of almost any check.
        if (
            one.trial.suspicion.flaw in _OF_A_BATCH
            and symptom.origin == "check"
            and not (one.trial.cleared or (_is_new(one) and best_of_each[1:]))
        ):
            return False
        # A check's only row changes with whatever is done to the data.
        return _is_new(one) or symptom.result.rows != 1

    return [Choice(one, is_confirmed(one)) for one in best_of_each]


def _is_slight(one: Explanation, symptom: DataSymptom) -> bool:
    """Replacing one stray value changes a report's figures too, but by too little for a user to notice."""
    is_stand_in = bool(one.trial.variant and one.trial.variant.method is Method.STAND_IN)
    is_gap = one.trial.suspicion.flaw in (Flaw.NULLS, Flaw.ORPHANS)
    return symptom.origin == "report" and is_stand_in and is_gap and one.trial.suspicion.share < SLIGHT_SHARE


def _is_contested(best: Explanation, equals: list[Explanation], proof: Proof) -> bool:
    """Whether a correction to another object works as well, and has as much evidence."""
    own = best.trial.suspicion
    rests_on_its_trial = proof is Proof.CLEARS or (best.trial.is_redefinition and not _is_new(best))
    others = (one.trial.suspicion for one in equals if one.trial.suspicion.culprit != own.culprit)
    if any(_is_edit(one) for one in equals) and not _is_new(best):
        return True
    return rests_on_its_trial and any(
        other.grade >= own.grade and other.prior > own.prior - CLOSE_PRIORS for other in others
    )


def _is_doubted(one: Explanation, proof: Proof) -> bool:
    trial, suspicion = one.trial, one.trial.suspicion
    is_doubtful_edit = proof is Proof.CLEARS and trial.is_redefinition and bool(trial.variant and trial.variant.doubt)
    is_guessed_batch = suspicion.grade is Evidence.GUESS and suspicion.flaw in _OF_A_BATCH
    # NULLs that a column has always had, here and there, usually mean something.
    is_guessed_batch |= suspicion.flaw is Flaw.NULLS and suspicion.grade < Evidence.STRONG
    return is_doubtful_edit or is_guessed_batch or bool(trial.doubt or suspicion.alternative)


def _repairs_otherwise(other: Explanation, best: Explanation) -> bool:
    own, theirs = best.trial, other.trial
    is_as_likely = theirs.suspicion.culprit == own.suspicion.culprit and theirs.suspicion.grade >= own.suspicion.grade
    are_edits = own.is_redefinition and theirs.is_redefinition
    return is_as_likely and are_edits and not _is_new(best) and theirs.substitution != own.substitution


def _is_new(one: Explanation) -> bool:
    return one.trial.suspicion.grade is Evidence.NEW


def _is_edit(one: Explanation) -> bool:
    return one.trial.suspicion.flaw is Flaw.EDITED


def _is_known(one: Explanation) -> bool:
    return bool(one.trial.variant and one.trial.variant.is_known)


def _is_rebuild(one: Explanation) -> bool:
    return bool(one.trial.variant and isinstance(one.trial.variant.correction, Rebuilding))


def _only_lags(one: Explanation) -> bool:
    correction = one.trial.variant.correction if one.trial.variant else None
    return isinstance(correction, Rebuilding) and correction.only_lags


def _only_finds_the_rows(one: Explanation) -> bool:
    """That a check passes without a batch does not say which of its columns is wrong."""
    return one.trial.suspicion.flaw in _OF_A_BATCH and one.trial.best_proof is Proof.BACKED_AND_ISOLATED


def _rank(one: Explanation, symptom: DataSymptom) -> tuple[float, ...]:
    trial, suspicion = one.trial, one.trial.suspicion
    proof = trial.proof(symptom)
    if proof < Proof.BACKED_AND_ISOLATED and proof is not Proof.COVERS:
        return proof, suspicion.grade > Evidence.GUESS, suspicion.prior, one.depth
    # Stored values that are wrong come before a definition that would have hidden them.
    return (
        proof,
        not _is_edit(one),
        _only_lags(one),
        suspicion.grade,
        not trial.is_redefinition,
        0 if trial.is_redefinition else one.depth,
        _is_known(one),
        suspicion.prior,
        one.depth,
    )


def _is_needless(one: Explanation, other: Explanation, symptom: DataSymptom) -> bool:
    """Whether `one` is a weak guess, for a check that is also changed by the better cause of another check."""
    own, theirs = one.trial.suspicion, other.trial.suspicion
    is_likelier = (theirs.grade, theirs.prior) > (own.grade, own.prior)
    is_fuller = theirs.grade >= own.grade and set(other.trial.cleared) > set(one.trial.cleared) > set()
    is_a_guess = own.grade < Evidence.STRONG and (is_likelier or is_fuller)
    clears_more = other.trial.best_proof >= Proof.CLEARS and not set(other.trial.cleared) <= set(one.trial.cleared)
    return is_a_guess and clears_more and other.trial.effects.get(symptom, Effect.NONE) >= Effect.TOUCHES


def _only_shows(one: Explanation, other: Explanation, symptom: DataSymptom) -> bool:
    """Whether `one` is only a downstream effect of the fault that `other` found."""
    own, source = one.trial.suspicion, other.trial.suspicion
    is_upstream = own.relation != source.relation and own.relation in symptom.upstream.carrying(source.relation)
    if _is_rebuild(one) and is_upstream and other.trial.is_redefinition and symptom in other.trial.cleared:
        # The stored rows are just what the other definition gives, so they are the reference.
        is_left_as_stored = own.relation not in other.trial.substitution.rebuilt
        if is_left_as_stored and not other.trial.doubt and (_is_new(other) or own.alternative):
            return True
    if source.grade < Evidence.STRONG or _is_edit(other) or other.trial.is_unchanged:
        return False
    if one.trial.is_redefinition or own.culprit.type is ArtifactType.CONSTRAINT:
        return False
    if (
        source.set_aside == (own.parent[0] if own.parent else own.relation)
        and other.trial.effects[symptom] is Effect.CLEARS
    ):
        return True
    if _is_rebuild(one):  # A copy that was right differs from a source that has since gone wrong.
        is_of_rows = not other.trial.is_redefinition and not _is_rebuild(other)
        is_felt = source.flaw is Flaw.LOST_ROWS or other.trial.effects[symptom] >= Effect.COVERS
        lacks_only_copies = (
            source.flaw is Flaw.COPIES
            and other.trial.effects[symptom] is Effect.CLEARS
            and own.relation not in other.trial.substitution.rebuilt
        )
        return is_upstream and is_of_rows and is_felt and (lacks_only_copies or not _only_lags(one))
    is_its_load = own.relation == source.relation and (_is_rebuild(other) or other.trial.is_redefinition)
    is_fed = None in (own.column, source.column) or symptom.upstream.feeds(
        source.relation, source.column, (own.relation, own.column or "")
    )
    is_inherited = (own.flaw is source.flaw and is_fed) or (source.flaw, own.flaw) == (Flaw.JOIN, Flaw.COPIES)
    return (is_upstream or is_its_load) and (is_inherited or other.trial.proof(symptom) >= one.trial.proof(symptom))
