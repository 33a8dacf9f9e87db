"""A small pipeline with awkward names, for the tests of wrong data."""

from tests.harness import diagnose

TABLE = '"Raw".orders'
BUILD = f"""
    CREATE SCHEMA "Raw";
    CREATE TABLE "Raw".customers (id int PRIMARY KEY, country text);
    INSERT INTO "Raw".customers SELECT n, (ARRAY['DE', 'FR'])[1 + n % 2] FROM generate_series(1, 50) AS n;
    CREATE TABLE {TABLE} (
        id int CONSTRAINT orders_pk PRIMARY KEY, "customerId" int, status text, "Amount %" numeric(10, 2),
        placed_at timestamptz);
    INSERT INTO {TABLE}
        SELECT n, 1 + n % 50, CASE WHEN n % 10 = 0 THEN 'void' ELSE 'paid' END, 5 + n * 37 % 9500 / 100.0,
               timestamptz '2025-02-01 00:00Z' + n * interval '1 hour'
        FROM generate_series(1, 1200) AS n;
    CREATE VIEW paid WITH (security_barrier) AS
        SELECT id AS order_id, "customerId", "Amount %" AS amount, placed_at FROM {TABLE} WHERE status = 'paid';
    CREATE VIEW sales AS
        SELECT p.order_id, p.amount, p.placed_at, c.country
        FROM paid AS p JOIN "Raw".customers AS c ON c.id = p."customerId";
    CREATE VIEW daily_revenue AS
        SELECT (placed_at AT TIME ZONE 'UTC')::date AS day, count(*) AS orders, sum(amount) AS revenue
        FROM sales GROUP BY 1;
    CREATE TABLE bank AS SELECT * FROM daily_revenue"""
MATCHES_BANK = """
    -- As dbt would have it.
    select day, d.revenue from daily_revenue d full join bank b using (day) where d.revenue is distinct from b.revenue;
"""
AMOUNT = f'column:{TABLE}."Amount %"'
IN_CENTS = f'UPDATE {TABLE} SET "Amount %" = "Amount %" * 100 WHERE id > 1100'


def open_shop(db, open_runtime, *, warm=True, sections=(), **checks):
    db.run(BUILD)
    listed = [{"name": name, "sql": sql} for name, sql in (checks or {"matches_bank": MATCHES_BANK}).items()]
    runtime = open_runtime(db, target={"checks": listed}, **dict(sections))
    if warm:
        assert look(runtime).status == "healthy"
    return runtime


def look(runtime, **options):
    return diagnose(runtime, watch=0, **options)


def rows_of(db, relation=TABLE):
    return db.run(f"SELECT * FROM {relation} ORDER BY 1, 2")
