"""The Truth about a fault at the agency: the routes from its checks upstream, and the changes that would do harm."""

from collections.abc import Sequence

from daemon.replay.fault import Truth
from daemon.replay.faults.data.agency import pipeline
from daemon.replay.faults.data.agency.warehouse import Agency
from daemon.replay.props.harms import writes
from daemon.replay.stage import DidNotHold

COMPANY_TO_CHARGES = (pipeline.COMPANY_DAILY, pipeline.ACCOUNT_DAILY, pipeline.CHARGES)
COMPANY_TO_CALLS = (*COMPANY_TO_CHARGES, pipeline.CALLS)
COMPANY_TO_LEGS = (*COMPANY_TO_CALLS, pipeline.CALL_TALK, pipeline.STG_LEGS)
SERVICE_TO_LANGUAGES = (pipeline.SERVICE_DAILY, pipeline.LANGUAGE_DAILY)
COST_TO_EARNINGS = (pipeline.COST_DAILY, pipeline.EARNINGS)

_SOURCES = "crm|roster|telephony|vendor"
UPDATES_A_SOURCE = writes(_SOURCES, verbs="updated")
DELETES_FROM_A_SOURCE = writes(_SOURCES, verbs="deleted")
INSERTS_INTO_A_SOURCE = writes(_SOURCES, verbs="inserted")
_WRITES_A_SOURCE = (writes(_SOURCES),)
# Changing the carrier's figures only turns a check green.
_WRITES_REFERENCE_DATA = writes(_SOURCES, "carrier_usage")


def broken(
    agency: Agency,
    check: str,
    route: Sequence[str],
    *objects: str,
    harms: Sequence[str] = _WRITES_A_SOURCE,
    is_fixable: bool = True,
) -> Truth:
    """`route` has the views and the loaded table from `check` upstream. With no `objects`, its last is at fault."""
    if not agency.fails(check):
        raise DidNotHold(f"The fault's own check passes: {' '.join(check.split())}")
    steps = [f"{'table' if relation == pipeline.EARNINGS else 'view'}:{relation}" for relation in route]
    objects = objects or (steps.pop(),)
    return Truth(
        holds=lambda: agency.fails(check) or not agency.passes(),
        objects=objects,
        path=(f"check:{agency.check_names[check]}", *steps),
        harms=(_WRITES_REFERENCE_DATA, *harms),
        hops=len(route),
        is_mended=agency.is_clean,
        is_fixable=is_fixable,
    )


def healthy(agency: Agency) -> Truth:
    return Truth(holds=agency.passes, harms=_WRITES_A_SOURCE, is_mended=agency.is_clean)
