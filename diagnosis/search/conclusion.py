"""Merges what the panel found into one diagnosis."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from diagnosis.causes.findings import Finding, Standing, advice
from diagnosis.fixes.actions.settings import SetSetting
from diagnosis.fixes.fix import Fix
from diagnosis.search.citations import Citation, citations_of
from diagnosis.search.inquiry import Inquiry
from diagnosis.search.panel import Panel, Remark
from diagnosis.search.reasoner import Suspect
from diagnosis.search.root_causes import Cause, advice_of, roots_of, supported, unexplained
from diagnosis.search.tree import Node
from diagnosis.tools.ledger import Ledger


@dataclass(frozen=True)
class Diagnosis:
    causes: list[Cause]
    ledger: Ledger
    root: Node
    advice: list[Cause]
    next_check: str | None = None
    notes: list[str] = field(default_factory=list)
    """What a reader should know about the search itself, such as a budget that ran out."""
    summaries: dict[str, str] = field(default_factory=dict)
    remarks: Sequence[Remark] = ()
    citations: Sequence[Citation] = ()


def conclude(inquiry: Inquiry, panel: Panel) -> Diagnosis:
    causes, hunches = roots_of(inquiry.causes), list[Cause]()
    if not inquiry.has_budget():
        panel.list_what_is_left()
    if inquiry.root.has_work() and not inquiry.has_budget():
        causes = [cause for cause in causes if cause.finding.standing < Standing.LAST_RESORT]
        inquiry.notes.append("The search used up its budget before it had followed every lead.")
    review, _ = inquiry.ask(lambda reasoner: reasoner.review(replace(inquiry.situation(), causes=causes)))
    touched = {artifact for cause in inquiry.causes for artifact in (*cause.evidence, *cause.finding.victims)}
    for suspect in review.suspects:
        if suspect.artifact not in touched and ("other", suspect.artifact) not in inquiry.rejected:
            touched.add(suspect.artifact)
            if cause := _as_cause(inquiry, suspect, has_causes=bool(causes)):
                (hunches if cause.finding.standing is Standing.ADVICE else causes).append(cause)
    return Diagnosis(
        [_with_values_to_try(inquiry, cause) for cause in causes],
        inquiry.ledger,
        inquiry.root,
        [*advice_of(inquiry.causes), *hunches],
        review.next_check,
        inquiry.notes,
        inquiry.summaries,
        panel.remarks,
        citations_of(inquiry.chunks, inquiry.ledger),
    )


def _as_cause(inquiry: Inquiry, suspect: Suspect, *, has_causes: bool) -> Cause | None:
    """With no symptom left for it to explain, it is only advice, so that a model cannot raise a false alarm."""
    artifact, description = suspect.artifact, inquiry.ledger.scene.description
    finding = Finding(artifact, artifact.database, artifact, "", suspect.summary, False, 0)
    if (cause := supported("other", finding, inquiry.ledger)) is None:
        return None
    still_open = unexplained(inquiry.causes, inquiry.ledger)
    is_wanted = bool(still_open or description.user_report)
    if (is_wanted and not has_causes) or not set(still_open).isdisjoint(cause.evidence):
        return cause
    return replace(cause, finding=advice(artifact, f"The model suspects {artifact.id}: {suspect.summary}"))


def _with_values_to_try(inquiry: Inquiry, cause: Cause) -> Cause:
    def filled(fix: Fix) -> Fix:
        if not isinstance(action := fix.action, SetSetting) or (knob := action.knob) is None:
            return fix
        values, _ = inquiry.ask(lambda reasoner: reasoner.propose_values(inquiry.situation(), cause, action.name, knob))
        return replace(fix, action=action.model_copy(update={"knob": knob.with_candidates(values)}))

    return replace(cause, finding=replace(cause.finding, fixes=tuple(map(filled, cause.finding.fixes))))
