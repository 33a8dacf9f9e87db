"""Healthy shapes of data that look like faults, beside a real one that must be found with no history."""

import pytest

from tests.diagnosis.wrong_data.shop import look
from tests.harness import named

pytestmark = pytest.mark.slow

# Regions follow the depots' numbers, trips keep working hours, and the pipeline keeps Tokyo's clock.
FLEET = """
    CREATE TABLE depot (depot_no int PRIMARY KEY, region text, closed boolean);
    INSERT INTO depot
        SELECT n, (ARRAY['east', 'hill', 'lake', 'port'])[1 + n / 30], n % 29 = 0 FROM generate_series(0, 119) n;
    CREATE TABLE bay (depot_no int, bay_no int, PRIMARY KEY (depot_no, bay_no));
    INSERT INTO bay SELECT depot_no, 1 FROM depot;
    CREATE TABLE all_trips AS
        SELECT n AS trip_no, n % 120 AS depot_no, 1 AS bay_no, day + (5 + n % 2 * 9) * interval '1 h' AS left_at,
               day + interval '22 h' AS sent_at, 5 + n * 37 % 90 AS km
        FROM generate_series(0, 3999) n,
             LATERAL (SELECT timestamptz '2025-03-01 00:00+09' + n / 100 * interval '24 h') d (day);
    CREATE TABLE trip AS SELECT * FROM all_trips WHERE trip_no < 3600;
    ALTER TABLE trip ADD PRIMARY KEY (trip_no);
    CREATE VIEW bays AS SELECT b.depot_no, b.bay_no, d.region FROM bay b JOIN depot d ON d.depot_no = b.depot_no;
    CREATE VIEW trips AS SELECT *, (left_at AT TIME ZONE 'Asia/Tokyo')::date AS local_date FROM trip;
    CREATE VIEW placed AS SELECT t.*, b.region FROM trips t LEFT JOIN bays b USING (depot_no, bay_no);
    CREATE VIEW by_day AS SELECT region, local_date AS day, sum(km) AS km FROM placed GROUP BY 1, 2;
    CREATE TABLE odometer AS
        SELECT region, (left_at AT TIME ZONE 'Asia/Tokyo')::date AS day, sum(km) AS km
        FROM all_trips JOIN depot USING (depot_no) GROUP BY 1, 2;
    CREATE TABLE billed (trip_no int, day date, km int)"""
LAST_DAYS = """INSERT INTO trip SELECT trip_no, depot_no, bay_no, left_at + interval '11 h', sent_at, km
               FROM all_trips WHERE trip_no >= 3600"""
SWAP = """ALTER TABLE depot RENAME TO depot_v1; CREATE TABLE depot AS TABLE depot_v1;
          DELETE FROM depot_v1 WHERE closed"""
BILL = "INSERT INTO billed SELECT trip_no, local_date, km FROM trips WHERE"
CHECKS = {
    "placed": "SELECT trip_no FROM placed WHERE region IS NULL",
    "odometer": "SELECT * FROM by_day d JOIN odometer o USING (region, day) WHERE d.km <> o.km",
    "billed_once": "SELECT trip_no FROM billed GROUP BY 1 HAVING count(*) > 1",
}
BY_UTC = "CREATE OR REPLACE VIEW by_day AS SELECT region, {} AS day, sum(km) AS km FROM placed GROUP BY 1, 2"


@pytest.fixture
def fleet(db, open_runtime):
    db.run(FLEET)
    db.ask("SELECT pg_stat_statements_reset()")
    return open_runtime(db, target={"checks": [{"name": name, "sql": sql} for name, sql in CHECKS.items()]})


@pytest.mark.parametrize(
    ("damage", "kind", "culprit"),
    [
        (BY_UTC.format("(left_at AT TIME ZONE 'UTC')::date"), "temporal_shift", "view:public.by_day"),
        (LAST_DAYS, "temporal_shift", "column:public.trip.left_at"),
        ("DELETE FROM depot WHERE closed", "orphan_rows", "column:public.bay.depot_no"),
        (SWAP, "renamed_column", "view:public.bays"),
    ],
    ids=["another clock", "a shift within the day's rhythm", "parents of a shared key", "a table kept as v1"],
)  # fmt: skip
def test_the_fault_is_named_and_not_the_shape(db, fleet, damage, kind, culprit):
    db.run(f"{damage}; DROP TABLE all_trips")

    assert named(look(fleet)) == [(kind, culprit)]


def test_lost_parents_are_one_cause(db, fleet):
    assert look(fleet).status == "healthy"
    db.run("DELETE FROM depot WHERE closed")

    assert named(look(fleet)) == [("orphan_rows", "column:public.bay.depot_no")]


def test_a_backfill_is_blamed_for_its_copies_and_not_the_routine_load(db, fleet):
    for _ in range(3):
        db.run(f"{BILL} trip_no > (SELECT coalesce(max(trip_no), -1) FROM billed)")
    db.run(f"{BILL} local_date = '2025-03-09'")
    backfill = db.ask(
        "SELECT queryid FROM pg_stat_statements WHERE query LIKE 'INSERT INTO billed%%WHERE local_date%%'"
    )

    assert named(look(fleet)) == [("incremental_drift", f"query:{backfill}")]
