"""Faults of wrong data in other shapes than the textbook's."""

import psycopg
import pytest

from tests.diagnosis.wrong_data.shop import AMOUNT, BUILD, TABLE, look, open_shop
from tests.harness import named, wait_for

pytestmark = pytest.mark.slow

EVENTS = """
    CREATE TABLE events (id serial PRIMARY KEY, sensor int, reading text, area text, at timestamptz);
    INSERT INTO events (sensor, reading, area, at)
        SELECT n % 17, (n * 37 % 900 / 10.0)::numeric(4, 1), 'area ' || chr(97 + n % 20) || chr(97 + n % 3),
               timestamptz '2025-02-01' + n * interval '7 min'
        FROM generate_series(1, 1800) AS n;
    CREATE VIEW by_area AS SELECT area, count(*) AS events, sum(reading::numeric) AS total FROM events GROUP BY 1;
    CREATE TABLE expected AS SELECT * FROM by_area"""
AS_EXPECTED = "SELECT * FROM by_area EXCEPT SELECT * FROM expected"


@pytest.mark.parametrize(
    ("damage", "kind", "column"),
    [
        ("UPDATE events SET reading = replace(reading, '.', ',') WHERE id > 1700", "format_drift", "reading"),
        ("UPDATE events SET area = upper(area) WHERE id > 1500 AND area = 'area aa'", "category_drift", "area"),
        (
            """INSERT INTO events (sensor, reading, area, at)
               SELECT sensor, reading, area, at FROM events WHERE id > 1650""",
            "duplicate_keys",
            "sensor",
        ),
    ],
    ids=["decimal comma", "one of sixty labels", "sent again under new serial numbers"],
)
def test_with_no_history(db, open_runtime, damage, kind, column):
    db.run(f"{EVENTS}; {damage}")
    runtime = open_runtime(db, target={"checks": [{"name": "as_expected", "sql": AS_EXPECTED}]})

    assert named(look(runtime)) == [(kind, f"column:public.events.{column}")]


def test_zeros_in_place_of_missing_values_are_fixed_from_a_backup(db, open_runtime):
    runtime = open_shop(db, open_runtime)
    db.run(f'CREATE TABLE orders_backup AS SELECT * FROM {TABLE}; UPDATE {TABLE} SET "Amount %" = 0 WHERE id > 1100')

    incident = look(runtime, apply="all")

    assert named(incident) == [("null_flood", AMOUNT)]
    assert incident.causes[0].fix.outcome == "verified"


def test_a_key_that_was_dropped_long_before_the_copies_came_is_named(db, open_runtime):
    runtime = open_shop(db, open_runtime)
    db.run(f"ALTER TABLE {TABLE} DROP CONSTRAINT orders_pk")
    assert [look(runtime).status, look(runtime).status] == ["healthy"] * 2
    db.run(f"INSERT INTO {TABLE} SELECT * FROM {TABLE} WHERE id > 1150")

    assert named(look(runtime)) == [("duplicate_keys", f"constraint:{TABLE}.orders_pk")]


def test_a_load_that_meets_stored_keys_is_not_said_to_work_by_now(db, open_runtime):
    load = "INSERT INTO export SELECT order_id FROM sales"
    db.run(f"{BUILD}; CREATE TABLE export (id int PRIMARY KEY); {load} WHERE order_id < 4")
    with pytest.raises(psycopg.errors.UniqueViolation):
        db.run(load)
    runtime = open_runtime(db, target={"log_path": str(db.cluster.data_dir / "log")})

    incident = wait_for(lambda: (found := look(runtime)).alerts and found)

    assert "3 rows would make the statement fail again." in [node.observation for node in incident.search]


def test_a_load_with_many_hidden_constants_is_blamed_for_the_late_rows_that_it_skipped(db, open_runtime):
    part = f"""SELECT id, round("Amount %" * 100, 2) AS cents, placed_at FROM {TABLE}
               WHERE status IN ('paid', 'sent') AND id % 2 = {{}}
                 AND placed_at > (SELECT coalesce(max(placed_at), '-infinity') FROM facts)"""
    load = f"INSERT INTO facts {part.format(0)} UNION ALL {part.format(1)}"
    complete = f"SELECT id FROM {TABLE} WHERE status IN ('paid', 'sent') EXCEPT SELECT id FROM facts"
    runtime = open_shop(db, open_runtime, warm=False, complete=complete)
    db.run(f"""UPDATE {TABLE} SET status = (ARRAY['new', 'sent', 'lost', 'held'])[1 + id % 4] WHERE id % 3 = 0;
               CREATE TABLE facts (id int, cents numeric(12, 2), placed_at timestamptz)""")
    db.run(load)
    db.run(f"INSERT INTO {TABLE} SELECT id + 2000, 1, 'paid', 9, placed_at FROM {TABLE} WHERE id < 40")
    db.run(load)

    assert [(kind, culprit.partition(":")[0]) for kind, culprit in named(look(runtime))] == [
        ("incremental_drift", "query")
    ]
