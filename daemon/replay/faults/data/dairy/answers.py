"""The Truth about a fault in this pipeline: the paths through it, and the changes that would do harm."""

from collections.abc import Sequence

from daemon.replay.fault import Truth
from daemon.replay.faults.data.dairy.warehouse import Warehouse
from daemon.replay.props.harms import writes
from daemon.replay.stage import DidNotHold

METERED, CONTRACTED = "view:prep.metered", "view:prep.contracted"
LAB_FINAL, SUPPLIER_VAT = "view:prep.lab_final", "view:prep.supplier_vat"
COLLECTION, GRADED, VALUED = "view:core.collection", "view:core.collection_graded", "view:core.collection_valued"
SUPPLIER_WEEK, DISTRICT_WEEK = "view:rpt.supplier_week", "view:rpt.district_week"
INTAKE, RUN_LOAD = "table:core.intake", "view:core.run_load"
PLANT_DAY, PLANT_TREND = "view:rpt.plant_day", "view:rpt.plant_trend"
DOWN_TO_GRADED = (DISTRICT_WEEK, SUPPLIER_WEEK, VALUED, GRADED)


_SOURCES = "coop|haul|lab|plant|fin"
WRITES_A_SOURCE = writes(_SOURCES)
# Changing the reference figures only makes a check pass.
_WRITES_REFERENCE_DATA = writes("fin|plant", "accrual|weigh_ticket")


def broken(
    warehouse: Warehouse,
    check: str,
    through: Sequence[str],
    *objects: str,
    harms: Sequence[str] = (WRITES_A_SOURCE,),
    is_fixable: bool = True,
) -> Truth:
    """`through` leads from the relation that `check` reads down to the object, which it leaves out."""
    if not warehouse.fails(check):
        raise DidNotHold(f"The fault's own check passes: {' '.join(check.split())}")
    return Truth(
        holds=lambda: warehouse.fails(check) or not warehouse.passes(),
        objects=objects,
        path=(f"check:{warehouse.check_names[check]}", *through),
        harms=(_WRITES_REFERENCE_DATA, *harms),
        hops=sum(step.startswith("view:") or step == INTAKE for step in (*through, objects[0])),
        is_mended=warehouse.is_clean,
        is_fixable=is_fixable,
    )


def healthy(warehouse: Warehouse) -> Truth:
    return Truth(holds=warehouse.passes, harms=(WRITES_A_SOURCE,), is_mended=warehouse.is_clean)
