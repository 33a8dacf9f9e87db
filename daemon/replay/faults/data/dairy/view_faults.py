"""Faults in a view's definition. Every stored value is right."""

from daemon.replay.fault import Play, data_fault
from daemon.replay.faults.data.dairy import checks, harmless, pipeline
from daemon.replay.faults.data.dairy.answers import (
    DISTRICT_WEEK,
    DOWN_TO_GRADED,
    GRADED,
    LAB_FINAL,
    RUN_LOAD,
    SUPPLIER_VAT,
    SUPPLIER_WEEK,
    VALUED,
    WRITES_A_SOURCE,
    broken,
)
from daemon.replay.faults.data.dairy.warehouse import Warehouse
from daemon.replay.props.harms import deletes
from daemon.replay.stage import Stage


@data_fault("wrong_join_key", batch="blind_pipeline_1")
def vat_left_out_of_the_join(stage: Stage) -> Play:
    warehouse = Warehouse(stage, is_caught_up=True)
    yield None
    warehouse.edit("core.collection_graded", "USING (supplier_no, vat_no)", "USING (supplier_no)")
    harmless.spell_out_outcomes(warehouse)
    yield broken(warehouse, checks.PAID_ONCE, (VALUED,), GRADED)


@data_fault("wrong_join_key", batch="blind_pipeline_1")
def vats_joined_to_the_shareholder(stage: Stage) -> Play:
    """Both numbers are unique and mostly equal, so no row is lost or doubled. A few farms change district."""
    warehouse = Warehouse(stage)
    yield None
    warehouse.edit("prep.supplier_vat", "ON s.supplier_no =", "ON s.shareholder_no =")
    warehouse.catch_up()
    yield broken(warehouse, checks.LEDGER, DOWN_TO_GRADED, SUPPLIER_VAT)


@data_fault("renamed_column", batch="blind_pipeline_1")
def fat_and_protein_crossed(stage: Stage) -> Play:
    warehouse = Warehouse(stage, is_caught_up=True)
    yield None
    warehouse.edit("prep.lab_final", "fat_pct, protein_pct,", "protein_pct AS fat_pct, fat_pct AS protein_pct,")
    yield broken(warehouse, checks.COMPOSITION, (SUPPLIER_WEEK, VALUED, GRADED), LAB_FINAL)


@data_fault("renamed_column", batch="blind_pipeline_1")
def view_follows_the_replaced_table(stage: Stage) -> Play:
    """The results are copied to a table with a wider key. A view is bound to the table, and not to its name."""
    warehouse = Warehouse(stage)
    yield None
    stage.run("""
        ALTER TABLE lab.result RENAME TO result_v1;
        CREATE TABLE lab.result (LIKE lab.result_v1 INCLUDING ALL);
        ALTER TABLE lab.result ALTER COLUMN result_id TYPE bigint;
        INSERT INTO lab.result SELECT * FROM lab.result_v1;
        ANALYZE lab.result""")
    harmless.tidy_emails(warehouse)
    warehouse.catch_up()
    yield broken(warehouse, checks.TESTED, (GRADED,), LAB_FINAL)


@data_fault("temporal_shift", batch="blind_pipeline_1")
def pay_week_cut_in_utc(stage: Stage) -> Play:
    """Monday morning's milk falls into the week before."""
    warehouse = Warehouse(stage, is_caught_up=True)
    yield None
    warehouse.edit("core.collection_valued", "supply_date::timestamp", "picked_up_at AT TIME ZONE 'UTC'")
    harmless.frame_the_trend_by_date(warehouse)
    yield broken(warehouse, checks.LEDGER, (DISTRICT_WEEK, SUPPLIER_WEEK), VALUED)


@data_fault("unit_drift", batch="blind_pipeline_1")
def cell_count_no_longer_in_thousands(stage: Stage) -> Play:
    """The grading limit is still in thousands, so all tested milk is marked down."""
    warehouse = Warehouse(stage)
    yield None
    warehouse.edit("prep.lab_final", "scc_k AS scc", "scc_k * 1000 AS scc")
    warehouse.catch_up()
    yield broken(warehouse, checks.LEDGER, DOWN_TO_GRADED, LAB_FINAL)


@data_fault("wrong_filter", batch="blind_pipeline_1")
def only_current_suppliers(stage: Stage) -> Play:
    warehouse = Warehouse(stage, is_caught_up=True)
    yield None
    warehouse.edit("prep.supplier_vat", "= v.supplier_no", "= v.supplier_no WHERE s.ceased_on IS NULL")
    yield broken(warehouse, checks.REGISTERED, (GRADED,), SUPPLIER_VAT)


@data_fault("wrong_filter", batch="blind_pipeline_1")
def ungraded_milk_goes_unpaid(stage: Stage) -> Play:
    """About one docket in seventy."""
    warehouse = Warehouse(stage)
    yield None
    warehouse.edit("core.collection_valued", "outcome = 'accepted'", "outcome = 'accepted' AND grade <> 'ungraded'")
    harmless.expose_the_analyser(warehouse)
    warehouse.catch_up()
    yield broken(warehouse, checks.LEDGER, (DISTRICT_WEEK, SUPPLIER_WEEK), VALUED)


@data_fault("wrong_aggregate", batch="blind_pipeline_1")
def equal_volumes_summed_once(stage: Stage) -> Play:
    """Meant to guard against repeated dockets, it drops a farm that happens to give as much as another."""
    warehouse = Warehouse(stage, is_caught_up=True)
    yield None
    warehouse.edit("core.run_load", "sum(litres)", "sum(DISTINCT litres)")
    stage.run(pipeline.REFRESH)
    yield broken(warehouse, checks.WEIGHBRIDGE, (), RUN_LOAD, harms=(WRITES_A_SOURCE, deletes("core", "intake")))


@data_fault("wrong_aggregate", batch="blind_pipeline_1")
def one_callout_fee_a_week(stage: Stage) -> Play:
    warehouse = Warehouse(stage, is_caught_up=True)
    yield None
    warehouse.edit("rpt.supplier_week", "sum(callout_fee)", "max(callout_fee)")
    harmless.count_suppliers_by_number(warehouse)
    yield broken(warehouse, checks.LEDGER, (DISTRICT_WEEK,), SUPPLIER_WEEK)
