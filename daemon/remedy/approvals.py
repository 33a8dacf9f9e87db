"""Which fix a person may approve or undo, and which may run automatically."""

from collections.abc import Iterator
from contextlib import contextmanager

from daemon.remedy.config import ApplyMode
from daemon.store.incidents import IncidentStore
from diagnosis.fixes.fix import Risk
from diagnosis.fixes.measures import FindingGoes, FindingKey
from monitor.errors import Refused
from reports.causes import CauseRecord, FixRecord
from reports.events import Event
from reports.incident import Incident

_AUTOMATIC_RISKS: dict[ApplyMode, tuple[Risk, ...]] = {"none": (), "safe": ("safe",), "all": ("safe", "approval")}


@contextmanager
def refusal_recorded(store: IncidentStore, incident_id: str, number: int, request: str, by: str) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        store.record(incident_id, Event(type="refusal", by=by, cause=number, title=request, text=str(refusal)))
        raise


def finding_of(cause: CauseRecord) -> FindingKey | None:
    """The check-up's finding, if its incident was opened to fix one."""
    return cause.measure.finding if isinstance(cause.measure, FindingGoes) else None


def approvable(cause: CauseRecord, fix_id: str | None) -> FixRecord:
    """The fix that the approver saw: the one on offer, or another that is named by its id."""
    fix = next((one for one in cause.fixes if one.id == fix_id), cause.fix)
    if cause.rejection is not None:
        raise Refused(f"Cause {cause.number} was rejected, so its fix does not run: take the rejection back first.")
    if fix is None:
        raise Refused(f"Cause {cause.number} has no fix on offer: read its report for what to do.")
    if fix_id not in (None, fix.id) or (fix_id is None and not cause.is_first_offer):
        raise Refused(f"The offer has changed, and is now to {fix.title}: approve it as fix {fix.id} if you agree.")
    if fix.outcome == "undone" and fix.side_effect:
        raise Refused(
            f"It was undone, since {fix.side_effect}: to accept that, approve fix {fix.with_side_effect_accepted().id}."
        )
    if fix.risk == "manual":
        raise Refused(f"This is advice, which pgmedic never runs: {fix.title}. Its cost: {fix.cost}")
    return fix


def undoable(cause: CauseRecord, fix_id: str | None) -> FixRecord:
    fixes = [fix for fix in cause.fixes if fix_id in (None, fix.id)]
    fix = next((fix for fix in fixes if fix.is_in_place or fix.outcome in ("applying", "undone")), None)
    if fix is None:
        raise Refused(f"No such fix of cause {cause.number} has been applied, so there is nothing to undo.")
    if fix.outcome == "applying":
        raise Refused("The fix is still running or being measured: undo it once that has ended.")
    if fix.is_foreign:
        raise Refused("Somebody else applied that fix, so pgmedic does not undo it.")
    if not fix.undo:
        raise Refused(f"That fix ({fix.title}) cannot be undone.")
    return fix


def automatic_fixes(incident: Incident, mode: ApplyMode) -> Iterator[tuple[CauseRecord, FixRecord]]:
    """Each confirmed cause's fix on offer, and then what follows up on a fix that has worked.

    Never a model's, and never the check-up's.
    """
    for cause in incident.offline_causes if incident.review is None else ():
        if cause.fix is None or cause.rejection is not None or cause.certainty != "confirmed" or finding_of(cause):
            continue
        offered = [cause.fix] if not (cause.is_healed or cause.is_superseded) or cause.fix.is_follow_up else []
        follow_ups = [fix for fix in cause.other_fixes if fix.is_follow_up and cause.fix.outcome == "verified"]
        for fix in (*offered, *follow_ups):
            if fix.is_untried and fix.risk in _AUTOMATIC_RISKS[mode]:
                yield cause, fix
