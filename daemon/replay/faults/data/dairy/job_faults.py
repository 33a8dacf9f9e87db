"""Faults in the nightly routine: a load that goes wrong, or a step that no longer runs."""

from datetime import timedelta

from daemon.replay.fault import Play, data_fault
from daemon.replay.faults.data.dairy import checks, harmless, pipeline
from daemon.replay.faults.data.dairy.answers import (
    COLLECTION,
    CONTRACTED,
    INTAKE,
    PLANT_DAY,
    PLANT_TREND,
    RUN_LOAD,
    broken,
)
from daemon.replay.faults.data.dairy.warehouse import Warehouse
from daemon.replay.stage import Stage


@data_fault("incremental_drift", batch="blind_pipeline_1")
def watermark_on_pickup_time(stage: Stage) -> Play:
    """A run that is sent a day late is behind the watermark when it comes."""
    warehouse = Warehouse(stage)
    yield None
    load = pipeline.intake_load("picked_up_at > (SELECT max(picked_up_at) FROM core.intake)")
    warehouse.catch_up(jobs=(load, pipeline.REFRESH))
    statements = stage.queries(pipeline.INTO_INTAKE, "max(picked_up_at)")
    yield broken(warehouse, checks.WEIGHBRIDGE, (RUN_LOAD, INTAKE), *statements)


@data_fault("incremental_drift", batch="blind_pipeline_1")
def backfill_of_a_loaded_day(stage: Stage) -> Play:
    warehouse = Warehouse(stage)
    yield None
    harmless.frame_the_trend_by_date(warehouse)
    warehouse.catch_up(nights=2)
    stage.run(pipeline.intake_load(f"supply_date = '{warehouse.season.last_day - timedelta(days=9)}'"))
    warehouse.catch_up()
    statements = stage.queries(pipeline.INTO_INTAKE, "WHERE supply_date")
    yield broken(warehouse, checks.DAILY_LITRES, (PLANT_TREND, PLANT_DAY, RUN_LOAD, INTAKE), *statements)


@data_fault("stale_data", batch="blind_pipeline_1")
def refresh_left_off_the_schedule(stage: Stage) -> Play:
    warehouse = Warehouse(stage)
    yield None
    harmless.index_results(warehouse)
    warehouse.catch_up(jobs=(pipeline.NIGHTLY_LOAD,))
    yield broken(warehouse, checks.FRESH, (PLANT_TREND,), PLANT_DAY)


@data_fault("stale_data", batch="blind_pipeline_1")
def contractor_files_stop(stage: Stage) -> Play:
    """The co-operative's own tankers still report, so the union above looks fresh."""
    warehouse = Warehouse(stage)
    yield None
    warehouse.catch_up({"haul.contractor_docket": lambda _: None})
    yield broken(
        warehouse,
        checks.WEIGHBRIDGE,
        (RUN_LOAD, INTAKE, COLLECTION, CONTRACTED),
        "table:haul.contractor_docket",
        is_fixable=False,
    )
