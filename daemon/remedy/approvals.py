"""Which fix may run, on whose word."""

from collections.abc import Iterable

from daemon.config import ApplyMode
from diagnosis.fixes import Risk
from monitor.errors import Refused
from reports.incident import CauseRecord, FixRecord, Incident

_UNASKED_RISKS: dict[ApplyMode, tuple[Risk, ...]] = {"none": (), "safe": ("safe",), "all": ("safe", "approval")}


def approvable(cause: CauseRecord, fix_id: str | None) -> FixRecord:
    """The fix on offer, if it is the one that the approver saw."""
    fix = cause.fix
    if cause.rejection is not None:
        raise Refused(f"Cause {cause.number} was rejected, so its fix does not run: diagnose again if it is back.")
    if fix is None:
        raise Refused(f"Cause {cause.number} has no fix on offer: read its report for what to do.")
    if fix_id not in (None, fix.id) or (fix_id is None and not cause.is_first_offer):
        raise Refused(f"The offer has changed, and is now to {fix.title}: approve it as fix {fix.id} if you agree.")
    if fix.risk == "manual":
        raise Refused(f"This is advice, which pgmedic never runs: {fix.title}.")
    return fix


def undoable(cause: CauseRecord, fix_id: str | None) -> FixRecord:
    fixes = [fix for fix in cause.fixes if fix_id in (None, fix.id)]
    fix = next((fix for fix in fixes if fix.is_in_place or fix.outcome in ("applying", "undone")), None)
    if fix is None:
        raise Refused(f"No such fix of cause {cause.number} has been applied, so there is nothing to undo.")
    if fix.outcome == "applying":
        raise Refused("The fix is still running or being measured: undo it once that has ended.")
    if not fix.undo:
        raise Refused(f"That fix ({fix.title}) cannot be undone.")
    return fix


def next_unasked(incident: Incident, mode: ApplyMode, earlier: Iterable[Incident]) -> CauseRecord | None:
    """A fix that was lately undone, or did no good, needs a person the next time."""
    spoiled = {fix.id for other in earlier for fix in other.fixes if fix.outcome in ("undone", "unchanged", "failed")}
    for cause in incident.causes:
        fix = cause.fix
        is_offered = cause.is_active and cause.certainty == "confirmed" and fix and fix.outcome == "proposed"
        if is_offered and fix and fix.risk in _UNASKED_RISKS[mode] and fix.id not in spoiled:
            return cause
    return None
