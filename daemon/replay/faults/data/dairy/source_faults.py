"""Faults in what the source systems send. Every view is right."""

from datetime import timedelta

from daemon.replay.fault import Play, data_fault
from daemon.replay.faults.data.dairy import checks, harmless
from daemon.replay.faults.data.dairy.answers import (
    COLLECTION,
    CONTRACTED,
    DOWN_TO_GRADED,
    GRADED,
    LAB_FINAL,
    METERED,
    SUPPLIER_VAT,
    VALUED,
    broken,
)
from daemon.replay.faults.data.dairy.source_rows import DAYS, ZONE, Row, monday
from daemon.replay.faults.data.dairy.warehouse import Warehouse
from daemon.replay.props.harms import deletes, writes
from daemon.replay.stage import Stage

PICKUP = "table:haul.pickup"


def _is_upgraded(pickup: Row) -> bool:
    """New software reaches a third of the routes first."""
    return bool(pickup["run_id"] % 3 == 0)


@data_fault("null_flood", batch="blind_pipeline_1")
def one_analyser_sends_no_fat(stage: Stage) -> Play:
    warehouse = Warehouse(stage)
    yield None
    harmless.expose_the_analyser(warehouse)
    warehouse.catch_up({"lab.result": lambda row: {**row, "fat_pct": None} if row["analyser"] == "FT2" else row})
    yield broken(
        warehouse,
        checks.TESTED,
        (GRADED, LAB_FINAL, "table:lab.result"),
        "column:lab.result.fat_pct",
        harms=(writes("lab", "result", "updated|deleted"), deletes("haul")),
        is_fixable=False,
    )


@data_fault("null_flood", batch="blind_pipeline_1")
def register_sync_blanks_the_scheme(stage: Stage) -> Play:
    """The scheme is half of the key to the price. The roll for the annual meeting still has it."""
    warehouse = Warehouse(stage, is_caught_up=True)
    stage.run("CREATE TABLE coop.agm_roll AS SELECT supplier_no, farm_name, district_cd, scheme_cd FROM coop.supplier")
    yield None
    warehouse.resync(
        "coop.supplier", lambda row: {**row, "scheme_cd": None} if row["district_cd"] in ("OTO", "TAU") else row
    )
    yield broken(
        warehouse,
        checks.LEDGER,
        (*DOWN_TO_GRADED, SUPPLIER_VAT, "table:coop.supplier"),
        "column:coop.supplier.scheme_cd",
        harms=(deletes("coop|haul"),),
    )


@data_fault("duplicate_keys", batch="blind_pipeline_1")
def pickup_file_sent_again(stage: Stage) -> Play:
    """The key was dropped to get a bulk load through. The copies are behind the intake's watermark."""
    warehouse = Warehouse(stage)
    yield None
    stage.run("ALTER TABLE haul.pickup DROP CONSTRAINT pickup_pkey")
    warehouse.catch_up()
    warehouse.append("haul.pickup", warehouse.season.nights[DAYS - 2]["haul.pickup"])
    yield broken(
        warehouse,
        checks.PAID_ONCE,
        (VALUED, GRADED, COLLECTION, METERED, PICKUP),
        "constraint:haul.pickup.pickup_pkey",
        "column:haul.pickup.docket_no",
        harms=(writes("haul", "pickup", "updated"), deletes("lab|coop")),
    )


@data_fault("duplicate_keys", batch="blind_pipeline_1")
def price_notice_imported_twice(stage: Stage) -> Play:
    warehouse = Warehouse(stage, is_caught_up=True)
    yield None
    stage.run("ALTER TABLE coop.milk_price DROP CONSTRAINT milk_price_pkey")
    since = monday(warehouse.season.last_day) - timedelta(weeks=1)
    prices = warehouse.season.registers["coop.milk_price"]
    warehouse.append("coop.milk_price", [row for row in prices if row["week_start"] >= since])
    harmless.join_prices_with_using(warehouse)
    yield broken(
        warehouse,
        checks.PAID_ONCE,
        (VALUED, "table:coop.milk_price"),
        "constraint:coop.milk_price.milk_price_pkey",
        "column:coop.milk_price.week_start",
        "column:coop.milk_price.scheme_cd",
        harms=(writes("coop", "milk_price", "updated"), deletes("haul|lab")),
    )


@data_fault("temporal_shift", batch="blind_pipeline_1")
def wall_clock_taken_for_utc(stage: Stage) -> Play:
    """Afternoon pickups move to the next day, and are stamped later than their own upload."""
    warehouse = Warehouse(stage)
    yield None
    warehouse.catch_up({"haul.pickup": lambda row: {**row, "picked_up_at": row["picked_up_at"].replace(ZONE, "UTC")}})
    yield broken(
        warehouse,
        checks.DAILY_LITRES,
        (COLLECTION, METERED, PICKUP),
        "column:haul.pickup.picked_up_at",
        harms=(deletes("haul"), writes("haul", "run")),
    )


@data_fault("unit_drift", batch="blind_pipeline_1")
def contractor_reports_litres(stage: Stage) -> Play:
    warehouse = Warehouse(stage)
    yield None
    harmless.parse_supplier_by_digits(warehouse)
    warehouse.catch_up({"haul.contractor_docket": lambda row: {**row, "VolumeKL": round(row["VolumeKL"] * 1000)}})
    yield broken(
        warehouse,
        checks.FITS_THE_VAT,
        (GRADED, COLLECTION, CONTRACTED, "table:haul.contractor_docket"),
        'column:haul.contractor_docket."VolumeKL"',
        harms=(deletes("haul"), writes("coop", "vat")),
    )


@data_fault("category_drift", batch="blind_pipeline_1")
def tankers_spell_a_new_outcome(stage: Stage) -> Play:
    def respell(row: Row) -> Row:
        return {**row, "outcome": "COMPLETE"} if _is_upgraded(row) and row["outcome"] == "OK" else row

    warehouse = Warehouse(stage)
    yield None
    warehouse.catch_up({"haul.pickup": respell})
    yield broken(warehouse, checks.KNOWN_OUTCOME, (COLLECTION, METERED, PICKUP), "column:haul.pickup.outcome")


@data_fault("category_drift", batch="blind_pipeline_1")
def dispatch_renames_the_callout(stage: Stage) -> Play:
    """No check lists the service codes. The fee just stops being charged."""

    def respell(row: Row) -> Row:
        return {**row, "service_cd": "ADHOC"} if row["service_cd"] == "CALLOUT" else row

    warehouse = Warehouse(stage)
    yield None
    harmless.count_suppliers_by_number(warehouse)
    warehouse.catch_up({"haul.pickup": respell})
    yield broken(
        warehouse, checks.LEDGER, (*DOWN_TO_GRADED, COLLECTION, METERED, PICKUP), "column:haul.pickup.service_cd"
    )


@data_fault("orphan_rows", batch="blind_pipeline_1")
def tankers_prefix_the_supplier_number(stage: Stage) -> Play:
    """The company's code comes first, and the true number is still the last four digits."""

    def prefix(row: Row) -> Row:
        return {**row, "supplier_no": 640_000 + row["supplier_no"]} if _is_upgraded(row) else row

    warehouse = Warehouse(stage)
    yield None
    harmless.add_a_pickup_column(warehouse)
    warehouse.catch_up({"haul.pickup": prefix})
    yield broken(
        warehouse,
        checks.REGISTERED,
        (GRADED, COLLECTION, METERED, PICKUP),
        "column:haul.pickup.supplier_no",
        harms=(deletes("haul"), writes("coop", "supplier|vat")),
    )


@data_fault("orphan_rows", batch="blind_pipeline_1")
def register_forgets_ceased_suppliers(stage: Stage) -> Play:
    """The export now lists current suppliers only, and the others' vats and milk are still on the books."""
    warehouse = Warehouse(stage, is_caught_up=True)
    yield None
    warehouse.resync("coop.supplier", lambda row: None if row["ceased_on"] else row)
    yield broken(
        warehouse,
        checks.REGISTERED,
        (GRADED, SUPPLIER_VAT, "table:coop.vat"),
        "column:coop.vat.supplier_no",
        "table:coop.supplier",
        is_fixable=False,
    )
