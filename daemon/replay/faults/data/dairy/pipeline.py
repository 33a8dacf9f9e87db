"""The warehouse's tables, views and nightly job.

Payment: prep.metered and prep.contracted > core.collection > core.collection_graded > core.collection_valued >
rpt.supplier_week > rpt.district_week.
Intake: core.collection > core.intake (loaded) > core.run_load > rpt.plant_day (materialized) > rpt.plant_trend.
"""

SCHEMAS = ("coop", "haul", "lab", "plant", "fin", "prep", "core", "rpt")

# No foreign keys: each system's files land on their own, in any order.
TABLES = {
    "coop.supplier": """
        supplier_no integer PRIMARY KEY, shareholder_no integer NOT NULL, farm_name text NOT NULL, district_cd text,
        scheme_cd text, joined_on date NOT NULL, ceased_on date, contact_email text""",
    "coop.vat": """
        supplier_no integer, vat_no integer, capacity_l integer NOT NULL, PRIMARY KEY (supplier_no, vat_no)""",
    "coop.milk_price": """
        scheme_cd text, week_start date, fat_per_kg numeric(8, 2) NOT NULL, protein_per_kg numeric(8, 2) NOT NULL,
        PRIMARY KEY (scheme_cd, week_start)""",
    "haul.run": """
        run_id integer PRIMARY KEY, route_cd text NOT NULL, run_date date NOT NULL, plant_cd text NOT NULL,
        tanker_rego text""",
    "haul.pickup": """
        docket_no bigint PRIMARY KEY, run_id integer, supplier_no integer, vat_no integer, picked_up_at timestamptz,
        litres integer, temp_c numeric(4, 1), outcome text, service_cd text, received_at timestamptz NOT NULL""",
    "haul.contractor_docket": """
        "DocketNo" bigint PRIMARY KEY, "RunRef" integer, "Supplier" text, "Vat" integer, "PickupTime" timestamp,
        "VolumeKL" numeric(10, 3), "TempC" numeric(4, 1), "Rejected" text, received_at timestamptz NOT NULL""",
    "lab.result": """
        result_id integer PRIMARY KEY, docket_no bigint, analyser text, tested_at timestamptz NOT NULL,
        fat_pct numeric(4, 2), protein_pct numeric(4, 2), scc_k integer""",
    "plant.weigh_ticket": """
        ticket_no integer PRIMARY KEY, run_id integer NOT NULL, weighed_at timestamptz NOT NULL,
        gross_kg integer NOT NULL, tare_kg integer NOT NULL""",
    "fin.accrual": """
        journal_no integer PRIMARY KEY, booked_on date NOT NULL, supply_date date NOT NULL, district_cd text NOT NULL,
        amount numeric(12, 2) NOT NULL""",
    "core.intake": """
        docket_no bigint, run_id integer, picked_up_at timestamptz, supply_date date, litres integer, outcome text,
        received_at timestamptz, loaded_at timestamptz NOT NULL DEFAULT now()""",
}

# Each comes after those that it reads.
VIEWS = {
    "prep.metered": """
        SELECT docket_no, run_id, supplier_no, vat_no, picked_up_at,
               (picked_up_at AT TIME ZONE 'Pacific/Auckland')::date AS supply_date,
               litres, temp_c,
               CASE WHEN outcome IN ('OK', 'PART') THEN 'accepted'
                    WHEN outcome = 'REJ' THEN 'rejected'
                    ELSE lower(outcome) END AS outcome,
               service_cd, received_at
        FROM haul.pickup
        WHERE outcome <> 'VOID'""",
    "prep.contracted": """
        SELECT "DocketNo" AS docket_no, "RunRef" AS run_id,
               substr(trim("Supplier"), 3)::integer AS supplier_no, "Vat" AS vat_no,
               "PickupTime" AT TIME ZONE 'Pacific/Auckland' AS picked_up_at,
               "PickupTime"::date AS supply_date,
               round("VolumeKL" * 1000)::integer AS litres, "TempC" AS temp_c,
               CASE WHEN "Rejected" = 'Y' THEN 'rejected' ELSE 'accepted' END AS outcome,
               received_at
        FROM haul.contractor_docket""",
    "prep.lab_final": """
        WITH ranked AS (
            SELECT r.*, row_number() OVER (PARTITION BY docket_no ORDER BY tested_at DESC, result_id DESC) AS recency
            FROM lab.result r
        )
        SELECT docket_no, tested_at, fat_pct, protein_pct, scc_k AS scc
        FROM ranked
        WHERE recency = 1""",
    "prep.supplier_vat": """
        SELECT v.supplier_no, v.vat_no, v.capacity_l, s.farm_name, s.district_cd, s.scheme_cd
        FROM coop.vat v
        JOIN coop.supplier s ON s.supplier_no = v.supplier_no""",
    "core.collection": """
        SELECT docket_no, run_id, supplier_no, vat_no, picked_up_at, supply_date, litres, temp_c, outcome,
               service_cd, received_at, 'own'::text AS fleet
        FROM prep.metered
        UNION ALL
        SELECT docket_no, run_id, supplier_no, vat_no, picked_up_at, supply_date, litres, temp_c, outcome,
               'SCHED'::text, received_at, 'contract'::text
        FROM prep.contracted""",
    "core.collection_graded": """
        SELECT c.docket_no, c.supplier_no, c.vat_no, c.picked_up_at, c.supply_date, c.litres, c.temp_c, c.outcome,
               c.service_cd, sv.district_cd, sv.scheme_cd, sv.capacity_l, t.fat_pct, t.protein_pct, t.scc,
               CASE WHEN t.scc >= 400 OR c.temp_c > 6 THEN 'demerit'
                    WHEN t.scc IS NULL THEN 'ungraded'
                    ELSE 'finest' END AS grade
        FROM core.collection c
        LEFT JOIN prep.lab_final t USING (docket_no)
        LEFT JOIN prep.supplier_vat sv USING (supplier_no, vat_no)""",
    "core.collection_valued": """
        WITH solids AS (
            SELECT docket_no, supplier_no, district_cd, scheme_cd, supply_date, litres, grade, service_cd,
                   date_trunc('week', supply_date::timestamp)::date AS week_start,
                   litres * coalesce(fat_pct, 4.7) / 100 AS fat_kg,
                   litres * coalesce(protein_pct, 3.7) / 100 AS protein_kg
            FROM core.collection_graded
            WHERE outcome = 'accepted'
        )
        SELECT s.docket_no, s.supplier_no, s.district_cd, s.supply_date, s.week_start, s.litres, s.grade,
               s.fat_kg, s.protein_kg,
               round((s.fat_kg * p.fat_per_kg + s.protein_kg * p.protein_per_kg)
                     * CASE s.grade WHEN 'demerit' THEN 0.95 ELSE 1 END, 2) AS milk_value,
               CASE WHEN s.service_cd = 'CALLOUT' THEN 45.00 ELSE 0 END AS callout_fee
        FROM solids s
        LEFT JOIN coop.milk_price p ON p.scheme_cd = s.scheme_cd AND p.week_start = s.week_start""",
    "rpt.supplier_week": """
        SELECT supplier_no, district_cd, week_start, count(*) AS dockets, sum(litres) AS litres,
               round(100 * sum(fat_kg) / nullif(sum(litres), 0), 2) AS fat_pct,
               round(100 * sum(protein_kg) / nullif(sum(litres), 0), 2) AS protein_pct,
               round(sum(fat_kg + protein_kg), 1) AS solids_kg,
               sum(milk_value) - sum(callout_fee) AS payable
        FROM core.collection_valued
        GROUP BY supplier_no, district_cd, week_start""",
    "rpt.district_week": """
        SELECT district_cd, week_start, count(*) AS suppliers, sum(litres) AS litres, sum(solids_kg) AS solids_kg,
               sum(payable) AS payable
        FROM rpt.supplier_week
        GROUP BY district_cd, week_start""",
    "core.run_load": """
        WITH on_board AS (
            SELECT run_id, count(*) AS dockets, sum(litres) AS litres
            FROM core.intake
            WHERE outcome <> 'rejected'
            GROUP BY run_id
        )
        SELECT r.run_id, r.route_cd, r.run_date, r.plant_cd,
               coalesce(b.dockets, 0) AS dockets, coalesce(b.litres, 0) AS litres
        FROM haul.run r
        LEFT JOIN on_board b USING (run_id)""",
    "rpt.plant_day": """
        SELECT plant_cd, run_date, count(*) AS runs, sum(litres) AS litres
        FROM core.run_load
        GROUP BY plant_cd, run_date""",
    "rpt.plant_trend": """
        SELECT plant_cd, run_date, runs, litres,
               round(avg(litres) OVER (PARTITION BY plant_cd ORDER BY run_date ROWS 6 PRECEDING)) AS litres_7d
        FROM rpt.plant_day""",
}
MATERIALIZED = "rpt.plant_day"
LOADED = "core.intake"
FINAL_VIEWS = ("rpt.supplier_week", "rpt.district_week", "rpt.plant_trend")

INDEXES = (
    "CREATE UNIQUE INDEX ON rpt.plant_day (plant_cd, run_date)",
    "CREATE INDEX ON core.intake (received_at)",
)

_INTAKE_COLUMNS = "docket_no, run_id, picked_up_at, supply_date, litres, outcome, received_at"
INTO_INTAKE = f"INSERT INTO {LOADED}"


def intake_load(condition: str) -> str:
    return f"{INTO_INTAKE} ({_INTAKE_COLUMNS}) SELECT {_INTAKE_COLUMNS} FROM core.collection WHERE {condition}"


NIGHTLY_LOAD = intake_load("received_at > (SELECT coalesce(max(received_at), '-infinity') FROM core.intake)")
REFRESH = f"REFRESH MATERIALIZED VIEW CONCURRENTLY {MATERIALIZED}"
