"""Changes after which every number is right."""

from daemon.replay.fault import HEALTHY, Play, data_fault
from daemon.replay.faults.data.agency import harmless
from daemon.replay.faults.data.agency.answers import healthy
from daemon.replay.faults.data.agency.warehouse import Agency
from daemon.replay.stage import Stage


@data_fault(HEALTHY, batch="blind_pipeline_2")
def demand_doubles(stage: Stage) -> Play:
    """The carrier's figures double too."""
    agency = Agency(stage, surge=2)
    yield None
    harmless.merge_sales_teams(agency)
    agency.run_nights()
    yield healthy(agency)


@data_fault(HEALTHY, batch="blind_pipeline_2")
def release_tidies_the_models(stage: Stage) -> Play:
    agency = Agency(stage)
    yield None
    agency.run_nights(2)
    harmless.record_codec(agency)
    harmless.skip_unanswered_legs(agency)
    harmless.respell_rate_period(agency)
    harmless.respell_yield(agency)
    agency.run_nights()
    yield healthy(agency)
