"""Changes that look like the start of an incident, and leave every figure right."""

from daemon.replay.fault import HEALTHY, Play, data_fault
from daemon.replay.faults.data.dairy import harmless, pipeline
from daemon.replay.faults.data.dairy.answers import healthy
from daemon.replay.faults.data.dairy.warehouse import Warehouse
from daemon.replay.stage import Stage


@data_fault(HEALTHY, batch="blind_pipeline_1")
def views_refactored(stage: Stage) -> Play:
    warehouse = Warehouse(stage, is_caught_up=True)
    yield None
    warehouse.redefine(
        "prep.lab_final",
        """
        SELECT DISTINCT ON (docket_no) docket_no, tested_at, fat_pct, protein_pct, scc_k AS scc
        FROM lab.result
        ORDER BY docket_no, tested_at DESC, result_id DESC""",
    )
    harmless.join_prices_with_using(warehouse)
    harmless.spell_out_outcomes(warehouse)
    yield healthy(warehouse)


@data_fault(HEALTHY, batch="blind_pipeline_1")
def four_nights_arrive_at_once(stage: Stage) -> Play:
    """With late runs among them, and a new column that is null in every row."""
    warehouse = Warehouse(stage)
    yield None
    harmless.add_a_pickup_column(warehouse)
    warehouse.catch_up()
    harmless.add_a_chilling_report(warehouse)
    yield healthy(warehouse)


@data_fault(HEALTHY, batch="blind_pipeline_1")
def registers_and_intake_rebuilt(stage: Stage) -> Play:
    """Every row is deleted and comes back the same."""
    warehouse = Warehouse(stage, is_caught_up=True)
    yield None
    warehouse.resync("coop.supplier")
    warehouse.resync("coop.vat")
    stage.run(f"DELETE FROM {pipeline.LOADED}; {pipeline.NIGHTLY_LOAD}")
    stage.run(pipeline.REFRESH)
    yield healthy(warehouse)
