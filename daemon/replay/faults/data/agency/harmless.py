"""Everyday changes that leave every report as it was."""

from daemon.replay.faults.data.agency import pipeline
from daemon.replay.faults.data.agency.warehouse import Agency


def expose_owner_team(agency: Agency) -> None:
    agency.deploy(pipeline.STG_ACCOUNTS, ("currency, reseller", "currency, reseller, owner_team"))


def count_handovers(agency: Agency) -> None:
    handovers = "count(*) FILTER (WHERE leg_no > 1) AS handovers"
    agency.deploy(pipeline.CALL_TALK, ("AS hold_minutes", f"AS hold_minutes, {handovers}"))


def skip_unanswered_legs(agency: Agency) -> None:
    """A new filter, which no leg has met yet."""
    agency.deploy(pipeline.CALL_TALK, ("GROUP BY", "WHERE answered_at IS NOT NULL GROUP BY"))


def prepare_for_sign_language(agency: Agency) -> None:
    agency.deploy(pipeline.STG_CALLS, ("THEN 'video' END", "THEN 'video' WHEN 'VRS' THEN 'video' END"))


def respell_yield(agency: Agency) -> None:
    agency.deploy(
        pipeline.COMPANY_DAILY,
        (
            "sum(revenue_gbp) / nullif(sum(billed_minutes), 0)",
            "CASE WHEN sum(billed_minutes) > 0 THEN sum(revenue_gbp) / sum(billed_minutes) END",
        ),
    )


def respell_rate_period(agency: Agency) -> None:
    agency.deploy(
        pipeline.CHARGES,
        ("BETWEEN r.valid_from AND r.valid_to", ">= r.valid_from AND c.call_date < r.valid_to + 1"),
    )


def merge_sales_teams(agency: Agency) -> None:
    agency.stage.run("UPDATE crm.account SET owner_team = 'domestic' WHERE owner_team IN ('north', 'south')")


def record_codec(agency: Agency) -> None:
    """The new column is null for every earlier call."""
    agency.migrate("ALTER TABLE telephony.calls ADD COLUMN codec text")
    agency.garble("telephony.calls", lambda call: {"codec": "vp8" if call["channel"] == "VRI" else "opus"})
