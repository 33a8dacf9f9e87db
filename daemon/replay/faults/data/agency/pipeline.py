"""The agency's tables, views and nightly jobs. Days are UTC days, and reports are in pounds."""

SCHEMAS = ("crm", "roster", "telephony", "vendor", "staging", "intermediate", "payroll", "marts")

SOURCES = {
    "crm.account": """
        account_id integer PRIMARY KEY, name text NOT NULL, sector text, billing_currency text, reseller text,
        owner_team text, opened_on date""",
    "crm.rate_card": """
        rate_id integer PRIMARY KEY, account_id integer NOT NULL, modality text NOT NULL, tier text NOT NULL,
        valid_from date NOT NULL, valid_to date NOT NULL, price_per_minute numeric(10, 2), minimum_minutes integer""",
    "roster.language": "language_code text PRIMARY KEY, name text NOT NULL, tier text NOT NULL",
    "roster.interpreter": """
        interpreter_id integer PRIMARY KEY, payroll_no integer UNIQUE, language_code text, engagement text,
        hourly_pay_gbp numeric(6, 2)""",
    "telephony.calls": """
        call_id bigint PRIMARY KEY, account_id integer, language_code text, channel text, queue_name text,
        queued_at timestamptz NOT NULL, disposition text, is_test boolean NOT NULL""",
    "telephony.call_legs": """
        leg_id bigint NOT NULL, call_id bigint NOT NULL, leg_no smallint, interpreter_id integer, media_node text,
        answered_at timestamptz, talk_seconds integer, hold_seconds integer, received_at timestamptz""",
    "vendor.fx_rate": """
        rate_date date, currency text, gbp_per_unit numeric(10, 5) NOT NULL, PRIMARY KEY (rate_date, currency)""",
    "vendor.survey_response": """
        response_id bigint PRIMARY KEY, call_id bigint NOT NULL, score smallint, audio_quality smallint,
        submitted_at timestamptz""",
    "vendor.carrier_usage": "usage_date_utc date PRIMARY KEY, connected_calls integer, talk_seconds integer",
}

STG_ACCOUNTS, STG_CALLS = "staging.stg_accounts", "staging.stg_calls"
STG_LEGS, STG_SURVEYS = "staging.stg_legs", "staging.stg_surveys"
CALL_TALK, CALLS, LEG_PAY = "intermediate.int_call_talk", "intermediate.int_calls", "intermediate.int_leg_pay"
CHARGES, ACCOUNT_DAILY, COMPANY_DAILY = "marts.fct_charges", "marts.account_daily", "marts.company_daily"
LANGUAGE_DAILY, SERVICE_DAILY, COST_DAILY = "marts.language_daily", "marts.service_daily", "marts.cost_daily"
EARNINGS = "payroll.earnings"

EARNINGS_COLUMNS = """
    leg_id bigint NOT NULL, interpreter_id integer NOT NULL, engagement text, answered_at timestamptz NOT NULL,
    work_date date NOT NULL, paid_minutes numeric(10, 3), pay_gbp numeric(10, 2)"""

VIEWS = {
    STG_ACCOUNTS: """
        SELECT account_id, name AS account_name, lower(sector) AS sector, billing_currency AS currency, reseller
        FROM crm.account""",
    STG_CALLS: """
        SELECT call_id, account_id, language_code,
               CASE channel WHEN 'OPI' THEN 'audio' WHEN 'VRI' THEN 'video' END AS modality,
               queued_at, (queued_at AT TIME ZONE 'UTC')::date AS call_date, lower(disposition) AS outcome
        FROM telephony.calls
        WHERE NOT is_test""",
    STG_LEGS: """
        SELECT leg_id, call_id, leg_no, interpreter_id, answered_at,
               round(talk_seconds / 60.0, 3) AS talk_minutes, round(hold_seconds / 60.0, 3) AS hold_minutes
        FROM telephony.call_legs""",
    STG_SURVEYS: """
        SELECT response_id, call_id, score AS rating, audio_quality
        FROM vendor.survey_response""",
    CALL_TALK: """
        SELECT call_id, count(*) AS legs, min(answered_at) AS first_answered_at,
               sum(talk_minutes) AS talk_minutes, sum(hold_minutes) AS hold_minutes
        FROM staging.stg_legs
        GROUP BY call_id""",
    CALLS: """
        SELECT c.call_id, c.call_date, c.account_id, a.sector, a.currency, c.language_code, l.tier, c.modality,
               c.outcome, extract(epoch FROM t.first_answered_at - c.queued_at) AS wait_seconds,
               t.talk_minutes, t.hold_minutes
        FROM staging.stg_calls c
        LEFT JOIN staging.stg_accounts a ON a.account_id = c.account_id
        LEFT JOIN roster.language l ON l.language_code = c.language_code
        LEFT JOIN intermediate.int_call_talk t ON t.call_id = c.call_id""",
    CHARGES: """
        SELECT c.call_id, c.call_date, c.account_id, c.sector, c.modality, c.talk_minutes,
               greatest(ceil(c.talk_minutes), r.minimum_minutes) AS billed_minutes,
               round(greatest(ceil(c.talk_minutes), r.minimum_minutes) * r.price_per_minute
                     * CASE WHEN c.currency = 'GBP' THEN 1 ELSE fx.gbp_per_unit END, 2) AS charge_gbp
        FROM intermediate.int_calls c
        LEFT JOIN crm.rate_card r
               ON r.account_id = c.account_id AND r.modality = c.modality AND r.tier = c.tier
              AND c.call_date BETWEEN r.valid_from AND r.valid_to
        LEFT JOIN vendor.fx_rate fx ON fx.currency = c.currency AND fx.rate_date = c.call_date
        WHERE c.outcome = 'completed'""",
    ACCOUNT_DAILY: """
        SELECT call_date, account_id, sector, count(*) AS calls, sum(talk_minutes) AS talk_minutes,
               sum(billed_minutes) AS billed_minutes, sum(charge_gbp) AS revenue_gbp
        FROM marts.fct_charges
        GROUP BY call_date, account_id, sector""",
    COMPANY_DAILY: """
        SELECT call_date, count(*) AS active_accounts, sum(calls) AS calls, sum(talk_minutes) AS talk_minutes,
               sum(revenue_gbp) AS revenue_gbp,
               round(sum(revenue_gbp) / nullif(sum(billed_minutes), 0), 3) AS gbp_per_billed_minute
        FROM marts.account_daily
        GROUP BY call_date""",
    LANGUAGE_DAILY: """
        SELECT c.call_date, c.language_code, count(*) AS offered, count(c.wait_seconds) AS answered,
               sum(c.wait_seconds) AS wait_seconds, count(s.rating) AS ratings, sum(s.rating) AS rating_points
        FROM intermediate.int_calls c
        LEFT JOIN staging.stg_surveys s ON s.call_id = c.call_id
        GROUP BY c.call_date, c.language_code""",
    SERVICE_DAILY: """
        SELECT call_date, sum(offered) AS offered, round(sum(answered) / sum(offered), 3) AS answer_rate,
               round(sum(wait_seconds) / nullif(sum(answered), 0), 1) AS avg_wait_seconds,
               round(sum(rating_points) / nullif(sum(ratings), 0), 2) AS avg_rating
        FROM marts.language_daily
        GROUP BY call_date""",
    LEG_PAY: """
        SELECT g.leg_id, g.interpreter_id, i.engagement, g.answered_at,
               (g.answered_at AT TIME ZONE 'UTC')::date AS work_date, g.talk_minutes AS paid_minutes,
               round(g.talk_minutes * i.hourly_pay_gbp / 60, 2) AS pay_gbp
        FROM staging.stg_legs g
        JOIN roster.interpreter i ON i.interpreter_id = g.interpreter_id""",
    COST_DAILY: """
        SELECT work_date, count(*) AS legs, sum(paid_minutes) AS paid_minutes, sum(pay_gbp) AS pay_gbp,
               sum(pay_gbp) FILTER (WHERE engagement = 'freelance') AS freelance_pay_gbp
        FROM payroll.earnings
        GROUP BY work_date""",
}

INDEXES = (
    "CREATE INDEX ON telephony.call_legs (call_id)",
    f"CREATE INDEX ON {EARNINGS} (answered_at)",
    f"CREATE UNIQUE INDEX ON {LANGUAGE_DAILY} (call_date, language_code)",
)

INSERT_EARNINGS = f"""INSERT INTO {EARNINGS}
    (leg_id, interpreter_id, engagement, answered_at, work_date, paid_minutes, pay_gbp)
    SELECT leg_id, interpreter_id, engagement, answered_at, work_date, paid_minutes, pay_gbp
    FROM {LEG_PAY}"""
LOAD_EARNINGS = f"""{INSERT_EARNINGS}
    WHERE answered_at > (SELECT coalesce(max(answered_at), '-infinity') FROM {EARNINGS})"""
REFRESH = f"REFRESH MATERIALIZED VIEW CONCURRENTLY {LANGUAGE_DAILY}"

REPORTS = (ACCOUNT_DAILY, COMPANY_DAILY, LANGUAGE_DAILY, SERVICE_DAILY, COST_DAILY)
"""What people read, and so what a repair must put right."""
