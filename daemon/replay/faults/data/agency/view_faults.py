"""Faults in the definitions of views."""

from daemon.replay.fault import Play, data_fault
from daemon.replay.faults.data.agency import answers, checks, harmless, pipeline
from daemon.replay.faults.data.agency.answers import broken
from daemon.replay.faults.data.agency.warehouse import Agency
from daemon.replay.stage import Stage


@data_fault("wrong_join_key", batch="blind_pipeline_2")
def rate_join_loses_its_period(stage: Stage) -> Play:
    """With no end date in the join, a call after a renewal is priced under both terms."""
    agency = Agency(stage)
    yield None
    agency.run_nights()
    agency.deploy(pipeline.CHARGES, ("BETWEEN r.valid_from AND r.valid_to", ">= r.valid_from"))
    yield broken(agency, checks.CHARGE_UNIQUE, (pipeline.CHARGES,))


@data_fault("wrong_join_key", batch="blind_pipeline_2")
def pay_joined_on_payroll_number(stage: Stage) -> Play:
    """The two ranges of numbers overlap, so most legs still find somebody. The load keeps the result."""
    agency = Agency(stage)
    yield None
    agency.run_nights(2)
    harmless.expose_owner_team(agency)
    agency.deploy(pipeline.LEG_PAY, ("ON i.interpreter_id", "ON i.payroll_no"))
    agency.run_nights()
    yield broken(agency, checks.PAY_MATCHES_CARRIER, (*answers.COST_TO_EARNINGS, pipeline.LEG_PAY))


@data_fault("renamed_column", batch="blind_pipeline_2")
def talk_and_hold_crossed(stage: Stage) -> Play:
    """The expressions were put in alphabetical order, and their aliases were not."""
    agency = Agency(stage)
    yield None
    agency.run_nights()
    agency.deploy(
        pipeline.STG_LEGS,
        ("talk_seconds / 60.0, 3) AS talk_minutes", "hold_seconds / 60.0, 3) AS talk_minutes"),
        ("hold_seconds / 60.0, 3) AS hold_minutes", "talk_seconds / 60.0, 3) AS hold_minutes"),
    )
    harmless.skip_unanswered_legs(agency)
    yield broken(agency, checks.MINUTES_MATCH_CARRIER, answers.COMPANY_TO_LEGS)


@data_fault("renamed_column", batch="blind_pipeline_2")
def view_follows_swapped_accounts(stage: Stage) -> Play:
    """A full resync swaps the table by renaming. The view stays with the old one, which lacks the newest account."""
    agency = Agency(stage)
    yield None
    agency.migrate(
        "CREATE TABLE crm.account_sync (LIKE crm.account INCLUDING ALL)",
        "INSERT INTO crm.account_sync SELECT * FROM crm.account",
        "ALTER TABLE crm.account RENAME TO account_v1",
        "ALTER TABLE crm.account_sync RENAME TO account",
    )
    agency.run_nights()
    yield broken(agency, checks.CHARGE_NOT_NULL, (pipeline.CHARGES, pipeline.CALLS, pipeline.STG_ACCOUNTS))


@data_fault("temporal_shift", batch="blind_pipeline_2")
def days_cut_in_the_support_desks_zone(stage: Stage) -> Play:
    """Evening calls move to the next day, while the carrier and the payroll keep UTC days."""
    agency = Agency(stage)
    yield None
    agency.run_nights()
    agency.deploy(pipeline.STG_CALLS, ("'UTC'", "'Asia/Manila'"))
    yield broken(agency, checks.MINUTES_MATCH_CARRIER, (*answers.COMPANY_TO_CALLS, pipeline.STG_CALLS))


@data_fault("wrong_filter", batch="blind_pipeline_2")
def excluding_a_reseller_drops_direct_accounts(stage: Stage) -> Play:
    """Direct accounts have no reseller, and a comparison with null is not true."""
    agency = Agency(stage)
    yield None
    agency.run_nights()
    harmless.prepare_for_sign_language(agency)
    agency.deploy(pipeline.CALLS, ("t.call_id = c.call_id", "t.call_id = c.call_id WHERE a.reseller <> 'Sales Demo'"))
    yield broken(agency, checks.MINUTES_MATCH_CARRIER, answers.COMPANY_TO_CALLS)


@data_fault("wrong_aggregate", batch="blind_pipeline_2")
def daily_revenue_becomes_a_running_total(stage: Stage) -> Play:
    """It suits one chart, but the view downstream still takes it for a day's revenue."""
    agency = Agency(stage)
    yield None
    agency.run_nights()
    running = "sum(sum(charge_gbp)) OVER (PARTITION BY account_id ORDER BY call_date)"
    agency.deploy(pipeline.ACCOUNT_DAILY, ("sum(charge_gbp)", running))
    harmless.respell_rate_period(agency)
    yield broken(agency, checks.YIELD_IN_RANGE, (pipeline.COMPANY_DAILY, pipeline.ACCOUNT_DAILY))
