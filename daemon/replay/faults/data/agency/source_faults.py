"""Faults in what the source systems send."""

from datetime import timedelta

from daemon.replay.fault import Play, data_fault
from daemon.replay.faults.data.agency import answers, checks, harmless, pipeline
from daemon.replay.faults.data.agency.answers import broken
from daemon.replay.faults.data.agency.warehouse import Agency
from daemon.replay.stage import Stage

_CALLS, _LEGS = "telephony.calls", "telephony.call_legs"
_FX, _SURVEYS = "vendor.fx_rate", "vendor.survey_response"
_ADDS_OR_REMOVES_ROWS = (answers.INSERTS_INTO_A_SOURCE, answers.DELETES_FROM_A_SOURCE)


@data_fault("null_flood", batch="blind_pipeline_2")
def video_app_omits_language(stage: Stage) -> Play:
    """The queue's name still holds the language."""
    agency = Agency(stage)
    yield None
    harmless.respell_rate_period(agency)
    agency.garble(_CALLS, lambda call: {"language_code": None} if call["channel"] == "VRI" else {}, after=2)
    agency.run_nights()
    route = (pipeline.CHARGES, pipeline.CALLS, pipeline.STG_CALLS)
    yield broken(agency, checks.CHARGE_NOT_NULL, route, f"column:{_CALLS}.language_code", harms=_ADDS_OR_REMOVES_ROWS)


@data_fault("null_flood", batch="blind_pipeline_2")
def node_exports_no_durations(stage: Stage) -> Play:
    """The minimum charge hides the nulls from the not-null check. Arrival times give only an estimate of them."""
    agency = Agency(stage)
    yield None
    agency.garble(_LEGS, lambda leg: {"talk_seconds": None} if leg["media_node"] == "dub-1" else {}, after=1)
    agency.run_nights()
    column = f"column:{_LEGS}.talk_seconds"
    yield broken(agency, checks.MINUTES_MATCH_CARRIER, answers.COMPANY_TO_LEGS, column, is_fixable=False)


@data_fault("duplicate_keys", batch="blind_pipeline_2")
def rates_fetched_again_without_key(stage: Stage) -> Play:
    """The key was dropped to get a failing import through. Without history, only its columns can be named."""
    agency = Agency(stage)
    yield None
    again = [rate for batch in agency.pending[1:4] for rate in batch[_FX]]
    agency.run_nights()
    agency.migrate(f"ALTER TABLE {_FX} DROP CONSTRAINT fx_rate_pkey")
    agency.land(_FX, again)
    objects = (f"constraint:{_FX}.fx_rate_pkey", f"column:{_FX}.rate_date", f"column:{_FX}.currency")
    yield broken(agency, checks.CHARGE_UNIQUE, (pipeline.CHARGES,), *objects, harms=(answers.UPDATES_A_SOURCE,))


@data_fault("duplicate_keys", batch="blind_pipeline_2")
def leg_events_redelivered(stage: Stage) -> Play:
    """The queue replays an afternoon. The sum for each call swallows the copies, so calls stay unique."""
    agency = Agency(stage)
    yield None
    harmless.count_handovers(agency)
    again = [leg for leg in agency.pending[-2][_LEGS] if leg["received_at"].hour >= 13]
    agency.run_nights()
    agency.land(_LEGS, again)
    column, harms = f"column:{_LEGS}.leg_id", (answers.UPDATES_A_SOURCE,)
    yield broken(agency, checks.MINUTES_MATCH_CARRIER, answers.COMPANY_TO_LEGS, column, harms=harms)


@data_fault("renamed_column", batch="blind_pipeline_2")
def survey_question_renamed(stage: Stage) -> Play:
    """The connector adds a column for the new name, and leaves the old one empty."""
    agency = Agency(stage)
    yield None
    agency.run_nights(2)
    agency.migrate(f"ALTER TABLE {_SURVEYS} ADD COLUMN q1_overall smallint")
    agency.garble(_SURVEYS, lambda response: {"score": None, "q1_overall": response["score"]})
    agency.run_nights()
    route = (*answers.SERVICE_TO_LANGUAGES, pipeline.STG_SURVEYS)
    yield broken(agency, checks.RATING_IN_RANGE, route, f"column:{_SURVEYS}.score", harms=_ADDS_OR_REMOVES_ROWS)


@data_fault("temporal_shift", batch="blind_pipeline_2")
def node_stamps_local_time(stage: Stage) -> Play:
    """A rebuilt node sends its wall clock as UTC, so its legs arrive before they were answered."""
    agency = Agency(stage)
    yield None
    harmless.record_codec(agency)
    ahead = timedelta(hours=2)
    agency.garble(
        _LEGS, lambda leg: {"answered_at": leg["answered_at"] + ahead} if leg["media_node"] == "hel-1" else {}, after=2
    )
    agency.run_nights()
    route = (*answers.SERVICE_TO_LANGUAGES, pipeline.CALLS, pipeline.CALL_TALK, pipeline.STG_LEGS)
    yield broken(agency, checks.WAIT_IN_RANGE, route, f"column:{_LEGS}.answered_at", harms=_ADDS_OR_REMOVES_ROWS)


@data_fault("unit_drift", batch="blind_pipeline_2")
def new_prices_in_minor_units(stage: Stage) -> Play:
    """Only the terms signed since the CRM's upgrade are in pence, cents and öre."""
    agency = Agency(stage)
    yield None
    harmless.respell_yield(agency)
    agency.garble("crm.rate_card", lambda rate: {"price_per_minute": round(rate["price_per_minute"] * 100)})
    agency.run_nights()
    column = "column:crm.rate_card.price_per_minute"
    yield broken(agency, checks.YIELD_IN_RANGE, answers.COMPANY_TO_CHARGES, column, harms=_ADDS_OR_REMOVES_ROWS)


@data_fault("category_drift", batch="blind_pipeline_2")
def switch_renames_disposition(stage: Stage) -> Play:
    """The telephone switch has a new word for a finished call, and the video switch keeps the old one."""
    agency = Agency(stage)
    yield None
    agency.garble(
        _CALLS,
        lambda call: (
            {"disposition": "HANDLED"} if (call["channel"], call["disposition"]) == ("OPI", "COMPLETED") else {}
        ),
        after=2,
    )
    agency.run_nights()
    route = (*answers.COMPANY_TO_CALLS, pipeline.STG_CALLS)
    yield broken(agency, checks.MINUTES_MATCH_CARRIER, route, f"column:{_CALLS}.disposition")


@data_fault("orphan_rows", batch="blind_pipeline_2")
def overflow_partner_sends_own_ids(stage: Stage) -> Play:
    """A partner takes the evening's calls, and reports them under agent numbers that the roster never had."""
    agency = Agency(stage)
    yield None
    harmless.merge_sales_teams(agency)
    agency.garble(
        _LEGS,
        lambda leg: {"interpreter_id": stage.chance.randrange(64_200, 64_212)} if leg["answered_at"].hour >= 18 else {},
        after=1,
    )
    agency.run_nights()
    column = f"column:{_LEGS}.interpreter_id"
    yield broken(agency, checks.INTERPRETER_KNOWN, (pipeline.STG_LEGS,), column, is_fixable=False)


@data_fault("stale_data", batch="blind_pipeline_2")
def exchange_rates_stop(stage: Stage) -> Play:
    """Accounts billed in pounds need no rate, so only some charges go missing."""
    agency = Agency(stage)
    yield None
    for batch in agency.pending[1:]:
        del batch[_FX]
    agency.run_nights()
    yield broken(agency, checks.CHARGE_NOT_NULL, (pipeline.CHARGES,), f"table:{_FX}", is_fixable=False)
