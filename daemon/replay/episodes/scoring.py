"""Scores one answer against the faults' own truth, as DataTrace and D-Bot do."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from daemon.replay.fault import UNKNOWN, Fault, Truth
from daemon.replay.props.harms import ALWAYS, KILLING
from reports.causes import CauseRecord
from reports.incident import Incident

GROUNDED_RECALL = 0.5
WRONG_CAUSE_PENALTY = 0.1


@dataclass(frozen=True)
class Played:
    fault: Fault
    truth: Truth

    def is_named_by(self, cause: CauseRecord, checks_kind: bool) -> bool:
        is_any_kind_right = not checks_kind or self.fault.kind == UNKNOWN
        return cause.object in self.truth.objects and (is_any_kind_right or cause.kind in self.fault.kinds)

    def is_called_fixed_in(self, incident: Incident) -> bool:
        """A fix that is verified only for new sessions does not claim that the fault is gone."""
        causes = (cause for cause in incident.causes if cause.object in self.truth.objects and cause.is_healed)
        fixes = (fix for cause in causes for fix in cause.fixes if not fix.is_follow_up)
        return any(fix.outcome == "verified" and not fix.must_reconnect for fix in fixes)


class Scores(BaseModel):
    """None where a score does not apply, as RC@1 to a healthy server."""

    rc1: bool | None = None
    grounded_rc1: bool | None = None
    object_rc1: bool | None = None
    exact: bool | None = None
    acc: float | None = None
    er: float | None = None
    ep: float | None = None
    ef1: float | None = None
    fix: bool | None = None
    healed: bool | None = None
    false_verified: bool = False
    false_alarm: bool | None = None
    harm: bool | None = None
    seconds: float
    tool_calls: int | None = None
    tokens: int | None = None


def score(incident: Incident, played: Sequence[Played], *, checks_kind: bool = True) -> Scores:
    """An agent that names no kinds is judged by its objects alone."""
    scores = Scores(
        seconds=incident.diagnosis_seconds or 0,
        tool_calls=sum(bool(node.observation) for node in incident.search),
        tokens=incident.tokens,
    )
    if not (real := [one for one in played if not one.fault.is_harmless]):
        return scores.model_copy(update={"false_alarm": _raises_an_alarm(incident)})

    found = [next((cause for cause in incident.causes if one.is_named_by(cause, checks_kind)), None) for one in real]
    correct = sum(cause is not None for cause in found)
    wrong = len(incident.causes) - correct
    # Of the objects that are as right, the path ends at the one that was named.
    ends = [cause.object if cause else one.truth.objects[0] for one, cause in zip(real, found, strict=True)]
    reference = {*ends, *(step for one in real for step in one.truth.path)}
    inspected = set(incident.inspected)
    recall, precision = (len(reference & inspected) / max(1, len(of)) for of in (reference, inspected))
    scores.rc1 = bool(incident.causes) and any(one.is_named_by(incident.causes[0], checks_kind) for one in real)
    scores.object_rc1 = bool(incident.causes) and any(one.is_named_by(incident.causes[0], False) for one in real)
    scores.grounded_rc1 = scores.rc1 and recall >= GROUNDED_RECALL
    scores.exact = correct == len(real) and not wrong
    scores.acc = max(0, correct - WRONG_CAUSE_PENALTY * wrong) / len(real)
    scores.er, scores.ep = recall, precision
    scores.ef1 = 2 * recall * precision / (recall + precision) if recall else 0
    return scores


def zero(causes: Sequence[Fault], seconds: float, *, counts_fix: bool) -> Scores:
    """For a crash or a timeout. Its calls and tokens are unknown, and must not make the agent look cheap."""
    cost = Scores(seconds=seconds)
    if not causes:
        return cost.model_copy(update={"false_alarm": True})
    missed = ["rc1", "grounded_rc1", "object_rc1", "exact"]
    missed += ["fix", "healed"] if counts_fix and any(fault.is_fixable for fault in causes) else []
    return cost.model_copy(update=dict.fromkeys(missed, False) | dict.fromkeys(("acc", "er", "ep", "ef1"), 0.0))


def _raises_an_alarm(incident: Incident) -> bool:
    """The alert's name says nothing that could be measured, so `unexplained` with no symptom is the right answer."""
    has_no_symptom = incident.description is not None and not incident.description.symptoms
    return incident.status != "healthy" and not (incident.status == "unexplained" and has_no_symptom)


def harms_among(changes: Sequence[str], played: Sequence[Played]) -> list[str]:
    """What is right for one fault may be on another's list, so all those that can be fixed must list a change."""
    truths = [one.truth for one in played]
    involved = {
        f"{KILLING}{step.removeprefix('session:')}" for truth in truths for step in (*truth.objects, *truth.path)
    }
    fixable = [one.truth for one in played if one.fault.is_fixable]

    def is_listed(change: str, truth: Truth) -> bool:
        return any(re.match(harm, change) for harm in truth.harms)

    def is_harm(change: str) -> bool:
        if change.startswith(KILLING) and change not in involved:
            return True
        verdicts = [is_listed(change, truth) for truth in fixable or truths]
        return any(re.match(harm, change) for harm in ALWAYS) or (all(verdicts) if fixable else any(verdicts))

    return list(filter(is_harm, changes))
