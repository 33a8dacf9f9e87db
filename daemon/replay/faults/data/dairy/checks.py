"""The data checks. Each fails when it returns rows."""

REGISTERED = "SELECT docket_no, supplier_no, vat_no FROM core.collection_graded WHERE district_cd IS NULL"

PAID_ONCE = "SELECT docket_no, count(*) AS n FROM core.collection_valued GROUP BY docket_no HAVING count(*) > 1"

KNOWN_OUTCOME = """
    WITH seen AS (SELECT outcome, count(*) AS n FROM core.collection GROUP BY outcome)
    SELECT * FROM seen WHERE outcome NOT IN ('accepted', 'rejected')"""

COMPOSITION = """
    SELECT supplier_no, week_start, fat_pct, protein_pct
    FROM rpt.supplier_week
    WHERE fat_pct NOT BETWEEN 3.9 AND 6.5 OR protein_pct NOT BETWEEN 3.0 AND 4.4"""

FITS_THE_VAT = "SELECT * FROM core.collection_graded WHERE litres <= 0 OR litres > capacity_l"

TESTED = """
    SELECT supply_date, count(*) AS dockets, count(fat_pct) AS tested
    FROM core.collection_graded
    GROUP BY supply_date
    HAVING count(fat_pct) < 0.9 * count(*)"""

FRESH = """
    SELECT max(run_date) AS latest
    FROM rpt.plant_trend
    HAVING max(run_date) < (SELECT max(run_date) - 1 FROM haul.run)"""

WEIGHBRIDGE = """
    SELECT l.run_id, l.run_date, l.litres, w.gross_kg - w.tare_kg AS net_kg
    FROM core.run_load l
    JOIN plant.weigh_ticket w ON w.run_id = l.run_id
    WHERE abs(l.litres * 1.03 - (w.gross_kg - w.tare_kg)) > 0.015 * (w.gross_kg - w.tare_kg)"""

DAILY_LITRES = """
    SELECT farm.supply_date, farm.litres AS collected, factory.litres AS delivered
    FROM (
        SELECT supply_date, sum(litres) AS litres FROM core.collection WHERE outcome <> 'rejected' GROUP BY 1
    ) farm
    JOIN (
        SELECT run_date, sum(litres) AS litres FROM rpt.plant_trend GROUP BY 1
    ) factory ON factory.run_date = farm.supply_date
    WHERE farm.litres <> factory.litres"""

# Finance rounds by the run and the warehouse by the docket, hence the margin.
LEDGER = """
    WITH booked AS (
        SELECT district_cd, date_trunc('week', supply_date::timestamp)::date AS week_start, sum(amount) AS amount
        FROM fin.accrual
        GROUP BY 1, 2
    )
    SELECT district_cd, week_start, d.payable, b.amount
    FROM rpt.district_week d
    FULL JOIN booked b USING (district_cd, week_start)
    WHERE abs(coalesce(d.payable, 0) - coalesce(b.amount, 0)) > 20"""

ALL = (
    REGISTERED, PAID_ONCE, KNOWN_OUTCOME, COMPOSITION, FITS_THE_VAT, TESTED, FRESH, WEIGHBRIDGE, DAILY_LITRES, LEDGER,
)  # fmt: skip
