"""Everyday changes that leave the final views' rows as they were."""

from daemon.replay.faults.data.dairy.warehouse import Warehouse


def expose_the_analyser(warehouse: Warehouse) -> None:
    warehouse.edit("prep.lab_final", " AS scc", " AS scc, analyser")


def spell_out_outcomes(warehouse: Warehouse) -> None:
    warehouse.edit("prep.metered", "outcome IN ('OK', 'PART')", "outcome = 'OK' OR outcome = 'PART'")


def parse_supplier_by_digits(warehouse: Warehouse) -> None:
    warehouse.edit("prep.contracted", 'substr(trim("Supplier"), 3)', "regexp_replace(\"Supplier\", '[^0-9]', '', 'g')")


def count_suppliers_by_number(warehouse: Warehouse) -> None:
    warehouse.edit("rpt.district_week", "count(*)", "count(DISTINCT supplier_no)")


def join_prices_with_using(warehouse: Warehouse) -> None:
    old = "ON p.scheme_cd = s.scheme_cd AND p.week_start = s.week_start"
    warehouse.edit("core.collection_valued", old, "USING (scheme_cd, week_start)")


def frame_the_trend_by_date(warehouse: Warehouse) -> None:
    """Every plant has a row for every day, so the two frames are the same."""
    warehouse.edit("rpt.plant_trend", "ROWS 6 PRECEDING", "RANGE BETWEEN INTERVAL '6 days' PRECEDING AND CURRENT ROW")


def add_a_pickup_column(warehouse: Warehouse) -> None:
    warehouse.stage.run("ALTER TABLE haul.pickup ADD COLUMN driver_note text")


def index_results(warehouse: Warehouse) -> None:
    warehouse.stage.run("CREATE INDEX ON lab.result (docket_no, tested_at)")


def tidy_emails(warehouse: Warehouse) -> None:
    warehouse.stage.run("UPDATE coop.supplier SET contact_email = lower(contact_email) WHERE contact_email IS NOT NULL")


def add_a_chilling_report(warehouse: Warehouse) -> None:
    warehouse.stage.run("""
        CREATE VIEW rpt.chilling AS
        SELECT supplier_no, vat_no, round(avg(temp_c), 1) AS mean_temp_c, count(*) FILTER (WHERE temp_c > 6) AS warm
        FROM core.collection
        GROUP BY supplier_no, vat_no""")
