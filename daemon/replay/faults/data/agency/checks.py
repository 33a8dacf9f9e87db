"""The team's data checks. Each returns the rows that break it."""

CHARGE_NOT_NULL = "SELECT call_id, call_date FROM marts.fct_charges WHERE charge_gbp IS NULL"

CHARGE_UNIQUE = "SELECT call_id, count(*) FROM marts.fct_charges GROUP BY call_id HAVING count(*) > 1"

SECTOR_ACCEPTED = """
    SELECT sector, count(*) FROM marts.account_daily
    WHERE sector NOT IN ('health', 'justice', 'housing', 'insurance') GROUP BY sector"""

INTERPRETER_KNOWN = """
    SELECT g.leg_id, g.interpreter_id FROM staging.stg_legs g
    LEFT JOIN roster.interpreter i ON i.interpreter_id = g.interpreter_id
    WHERE g.interpreter_id IS NOT NULL AND i.interpreter_id IS NULL"""

YIELD_IN_RANGE = """
    SELECT call_date, gbp_per_billed_minute FROM marts.company_daily
    WHERE gbp_per_billed_minute NOT BETWEEN 0.4 AND 2.5"""

WAIT_IN_RANGE = """
    SELECT call_date, avg_wait_seconds FROM marts.service_daily WHERE avg_wait_seconds NOT BETWEEN 0 AND 120"""

RATING_IN_RANGE = """
    SELECT call_date, avg_rating FROM marts.service_daily WHERE avg_rating IS NULL OR avg_rating NOT BETWEEN 3 AND 5"""

SERVICE_FRESH = """
    SELECT max(call_date) AS latest FROM marts.service_daily
    HAVING max(call_date) < (SELECT max(usage_date_utc) - 1 FROM vendor.carrier_usage)"""

MINUTES_MATCH_CARRIER = """
    SELECT u.usage_date_utc, d.talk_minutes, round(u.talk_seconds / 60.0) AS carrier_minutes
    FROM vendor.carrier_usage u
    LEFT JOIN marts.company_daily d ON d.call_date = u.usage_date_utc
    WHERE abs(coalesce(d.talk_minutes, 0) * 60 - u.talk_seconds) > 0.02 * u.talk_seconds"""

PAY_MATCHES_CARRIER = """
    SELECT u.usage_date_utc, d.paid_minutes, round(u.talk_seconds / 60.0) AS carrier_minutes
    FROM vendor.carrier_usage u
    LEFT JOIN marts.cost_daily d ON d.work_date = u.usage_date_utc
    WHERE abs(coalesce(d.paid_minutes, 0) * 60 - u.talk_seconds) > 0.02 * u.talk_seconds"""

ALL = (
    CHARGE_NOT_NULL,
    CHARGE_UNIQUE,
    SECTOR_ACCEPTED,
    INTERPRETER_KNOWN,
    YIELD_IN_RANGE,
    WAIT_IN_RANGE,
    RATING_IN_RANGE,
    SERVICE_FRESH,
    MINUTES_MATCH_CARRIER,
    PAY_MATCHES_CARRIER,
)
