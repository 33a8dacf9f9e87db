"""Faults in the nightly load and the nightly refresh."""

from daemon.replay.fault import Play, data_fault
from daemon.replay.faults.data.agency import answers, checks, harmless, pipeline
from daemon.replay.faults.data.agency.answers import broken
from daemon.replay.faults.data.agency.source_rows import DAYS, Row
from daemon.replay.faults.data.agency.warehouse import Agency
from daemon.replay.stage import Stage

_LEGS = "telephony.call_legs"
_LOADS_EARNINGS = f"INSERT INTO {pipeline.EARNINGS}"


@data_fault("incremental_drift", batch="blind_pipeline_2")
def watermark_passes_spooled_legs(stage: Stage) -> Play:
    """A node spools two days of legs. By the time they come, the load's watermark is past them."""
    agency = Agency(stage)
    yield None
    spooled: list[Row] = []
    for batch in agency.pending[1:3]:
        spooled += [leg for leg in batch[_LEGS] if leg["media_node"] == "lon-2"]
        batch[_LEGS] = [leg for leg in batch[_LEGS] if leg["media_node"] != "lon-2"]
    on_time = agency.pending[3][_LEGS]
    on_time[:0] = [leg | {"received_at": on_time[0]["answered_at"]} for leg in spooled]
    agency.run_nights()
    load = stage.query(_LOADS_EARNINGS, "max(answered_at)")
    yield broken(agency, checks.PAY_MATCHES_CARRIER, answers.COST_TO_EARNINGS, load)


@data_fault("incremental_drift", batch="blind_pipeline_2")
def backfill_repeats_loaded_days(stage: Stage) -> Play:
    """Two days are loaded again by hand, without deleting them first."""
    agency = Agency(stage)
    yield None
    harmless.record_codec(agency)
    agency.run_nights(4)
    first, last = agency.traffic.day(DAYS - 12), agency.traffic.day(DAYS - 11)
    stage.run(f"{pipeline.INSERT_EARNINGS} WHERE work_date BETWEEN '{first}' AND '{last}'")
    agency.run_nights()
    backfill = stage.query(_LOADS_EARNINGS, "work_date BETWEEN")
    yield broken(agency, checks.PAY_MATCHES_CARRIER, answers.COST_TO_EARNINGS, backfill)


@data_fault("stale_data", batch="blind_pipeline_2")
def refresh_falls_off_the_schedule(stage: Stage) -> Play:
    agency = Agency(stage)
    yield None
    agency.run_nights(1)
    harmless.prepare_for_sign_language(agency)
    agency.run_nights(jobs=(pipeline.LOAD_EARNINGS,))
    yield broken(agency, checks.SERVICE_FRESH, answers.SERVICE_TO_LANGUAGES)
