"""Faults beside which a harmless thing looks as guilty, or which only a second way of looking shows."""

import pytest

from daemon.incidents.windows import Windows
from tests.diagnosis.wrong_data.shop import AMOUNT, BUILD, IN_CENTS, MATCHES_BANK, TABLE, look, open_shop
from tests.harness import named

pytestmark = pytest.mark.slow

COUNTS_AGREE = "SELECT day FROM daily_revenue d FULL JOIN bank b USING (day) WHERE d.orders IS DISTINCT FROM b.orders"
CUSTOMER = f'column:{TABLE}."customerId"'


def cold(db, open_runtime, sql):
    return look(open_runtime(db, target={"checks": [{"name": "agrees", "sql": sql}]}))


def with_a_loaded_table(db, condition):
    load = f"""INSERT INTO facts SELECT order_id, amount, placed_at FROM paid JOIN runs USING (order_id)
               WHERE {condition} AND placed_at > (SELECT coalesce(max(placed_at), '-infinity') FROM facts)"""
    db.run(f"""{BUILD}; CREATE TABLE facts (order_id int, amount numeric(10, 2), placed_at timestamptz);
               CREATE TABLE runs AS
                   SELECT id AS order_id, (ARRAY['monthly', 'bonus', 'trial'])[1 + id % 3] AS pay_run FROM {TABLE}""")
    db.run(load)
    db.run("CREATE TABLE sent AS SELECT placed_at::date AS day, sum(amount) AS total FROM facts GROUP BY 1")

    def reload():
        db.run("DELETE FROM facts")
        db.run(load)

    check = """SELECT day, got.total FROM sent
               FULL JOIN (SELECT placed_at::date AS day, sum(amount) AS total FROM facts GROUP BY 1) AS got USING (day)
               WHERE got.total IS DISTINCT FROM sent.total"""
    return reload, check


@pytest.mark.parametrize("condition", ["pay_run = 'monthly'", "pay_run <> 'trial'"])
def test_a_loads_filter_is_no_watermark_for_being_named_like_a_batch(db, open_runtime, condition):
    reload, check = with_a_loaded_table(db, condition)
    db.run(IN_CENTS)
    reload()

    (cause,) = cold(db, open_runtime, check).causes

    assert (cause.object, cause.certainty) == (AMOUNT, "confirmed")


def test_the_edit_that_emptied_a_loaded_table_is_blamed_and_not_the_table(db, open_runtime):
    reload, check = with_a_loaded_table(db, "pay_run = 'bonus' AND amount > 20")
    runtime = open_runtime(db, target={"checks": [{"name": "agrees", "sql": check}]})
    assert look(runtime).status == "healthy"
    db.run(f"""CREATE OR REPLACE VIEW paid WITH (security_barrier) AS SELECT id AS order_id, "customerId",
               "Amount %" AS amount, placed_at FROM {TABLE} WHERE status = 'paid' AND id < 0""")
    reload()

    assert named(look(runtime)) == [("wrong_filter", "view:public.paid")]


@pytest.mark.parametrize("with_the_real_fault", [True, False])
def test_one_stray_row_does_not_explain_a_report(db, open_runtime, with_the_real_fault):
    runtime = open_shop(db, open_runtime)
    db.run(f"INSERT INTO {TABLE} VALUES (1201, 999, 'paid', 20, '2025-03-23 01:00Z')")
    db.run(IN_CENTS if with_the_real_fault else "SELECT")
    db.run("DELETE FROM bank; INSERT INTO bank TABLE daily_revenue")

    incident = look(runtime, user_report="The revenue in daily_revenue looks wrong.")

    expected = (AMOUNT, "confirmed") if with_the_real_fault else (CUSTOMER, "suspected")
    assert [(cause.object, cause.certainty) for cause in incident.causes] == [expected]
    assert "0% of its rows" not in incident.causes[0].summary


def test_null_keys_are_found_though_the_first_key_leads_nowhere(db, open_runtime):
    db.run(f"""{BUILD}; DELETE FROM "Raw".customers WHERE id = 2;
               DELETE FROM bank; INSERT INTO bank TABLE daily_revenue;
               UPDATE {TABLE} SET "customerId" = NULL WHERE id > 1100""")

    assert named(cold(db, open_runtime, MATCHES_BANK))[0] == ("null_flood", CUSTOMER)


@pytest.mark.parametrize("hours", [-8, 5])
def test_a_shift_of_hours_shows_against_the_pace_of_the_key(db, open_runtime, hours):
    db.run(f"""{BUILD}; UPDATE {TABLE} SET placed_at = placed_at + interval '{hours} hours' WHERE id > 1110;
               WITH taken AS (DELETE FROM {TABLE} RETURNING *) INSERT INTO {TABLE} SELECT * FROM taken ORDER BY id""")

    assert named(cold(db, open_runtime, COUNTS_AGREE)) == [("temporal_shift", f"column:{TABLE}.placed_at")]


def test_a_join_that_mostly_finds_nothing_is_blamed_before_the_keys(db, open_runtime):
    sales = """CREATE OR REPLACE VIEW sales AS SELECT p.order_id, p.amount, p.placed_at, c.country
               FROM paid AS p JOIN routes USING (order_id) JOIN "Raw".customers AS c ON c.id = van_id"""
    db.run(f"{BUILD}; CREATE TABLE routes AS SELECT id AS order_id, 1 + id * 37 % 200 AS van_id FROM {TABLE}")
    db.run("; ".join(f'ALTER TABLE {name} RENAME "customerId" TO buyer_id' for name in (TABLE, "paid")))
    db.run(sales)

    assert named(cold(db, open_runtime, COUNTS_AGREE))[0] == ("wrong_join_key", "view:public.sales")


@pytest.mark.parametrize("misses_refunds", [True, False])
def test_a_stopped_feed_of_late_rows_is_suspected_only_if_the_failing_rows_feel_it(db, open_runtime, misses_refunds):
    db.run(f"""
        {BUILD}; UPDATE {TABLE} SET placed_at = now() - (1200 - id) * interval '1 hour';
        CREATE TABLE refunds AS SELECT id AS order_id, 2.5 AS given, placed_at + interval '30 hours' AS refunded_at
            FROM {TABLE} WHERE id < 1170;
        CREATE VIEW daily_refunds AS SELECT p.placed_at::date AS day, sum(r.given) AS given
            FROM paid AS p LEFT JOIN refunds AS r USING (order_id) GROUP BY 1;
        CREATE TABLE told AS TABLE daily_refunds;
        DELETE FROM refunds WHERE refunded_at > now() - interval '12 days'""")
    if not misses_refunds:
        db.run("""DELETE FROM told; INSERT INTO told TABLE daily_refunds;
                  UPDATE told SET given = given + 7.31 WHERE day = current_date - 40""")
    check = "SELECT day, d.given FROM daily_refunds d JOIN told t USING (day) WHERE d.given IS DISTINCT FROM t.given"

    causes = cold(db, open_runtime, check).causes
    of_the_check = (cause for cause in causes if any(one.rule == "DataCheckFailed" for one in cause.symptoms))
    found = [(cause.kind, cause.object, cause.certainty) for cause in of_the_check]

    assert found == ([("stale_data", "table:public.refunds", "suspected")] if misses_refunds else [])


def test_one_cause_that_clears_both_checks_leaves_no_room_for_a_guess_that_clears_one(db, open_runtime):
    placed = "SELECT placed_at::date AS day, count(country) FROM sales GROUP BY 1"
    db.run(f"""{BUILD}; CREATE TABLE shipped AS {placed};
               UPDATE {TABLE} SET "customerId" = NULL WHERE id % 7 = 1;
               WITH taken AS (DELETE FROM {TABLE} RETURNING *) INSERT INTO {TABLE} SELECT * FROM taken ORDER BY id""")
    checks = [{"name": "counts", "sql": COUNTS_AGREE}, {"name": "countries", "sql": f"TABLE shipped EXCEPT {placed}"}]

    assert named(look(open_runtime(db, target={"checks": checks}))) == [("null_flood", CUSTOMER)]


@pytest.mark.parametrize(("order", "is_mended"), [("ASC", True), ("DESC", False)])
def test_the_rebuild_after_late_rows_minds_the_ranks_that_they_have_moved(db, open_runtime, order, is_mended):
    load = """INSERT INTO facts SELECT order_id, amount, placed_at, place FROM ranked
              WHERE placed_at > (SELECT coalesce(max(placed_at), '-infinity') FROM facts)"""
    db.run(f"""{BUILD};
               CREATE VIEW ranked AS SELECT *, row_number() OVER (ORDER BY order_id {order}) AS place FROM paid;
               CREATE TABLE facts (order_id int, amount numeric(10, 2), placed_at timestamptz, place bigint);
               CREATE TABLE late AS SELECT * FROM {TABLE} WHERE id BETWEEN 801 AND 809;
               DELETE FROM {TABLE} WHERE id IN (SELECT id FROM late)""")
    for statement in (load, f"INSERT INTO {TABLE} TABLE late; DROP TABLE late", load):
        db.run(statement)
    check = "SELECT 1 WHERE (SELECT sum(amount) FROM facts) <> (SELECT sum(revenue) FROM bank)"

    (cause,) = cold(db, open_runtime, check).causes
    db.run("; ".join(cause.fix.statements))

    assert (cause.kind, db.run(check)) == ("incremental_drift", [])
    assert (db.run("SELECT order_id, place FROM ranked EXCEPT SELECT order_id, place FROM facts") == []) == is_mended
    assert ("Outside that period" in cause.fix.cost) != is_mended
    assert "rebuild public.facts from 2025-03-06" in cause.fix.title


@pytest.mark.parametrize(("factor", "growth"), [(1000, 1.04), (1024, 0.94)])
def test_of_two_near_factors_the_one_that_divides_the_values_is_offered(db, open_runtime, factor, growth):
    db.run(f"""{BUILD}; UPDATE {TABLE} SET "Amount %" = round("Amount %" * {growth}, 2) * {factor} WHERE id > 1000""")

    (cause,) = look(open_runtime(db), user_report="The revenue in daily_revenue looks wrong.").causes

    assert f"about {factor} times too high" in cause.summary
    assert f"divided by {factor}" in cause.fix.title


def test_a_check_that_somebody_has_just_repaired_confirms_nothing(db, open_runtime, monkeypatch):
    runtime = open_shop(db, open_runtime, plausible="SELECT day FROM daily_revenue WHERE revenue > 20000")
    db.run(f"{IN_CENTS}; UPDATE {TABLE} SET placed_at = placed_at - interval '5 hours' WHERE id > 1100")
    run_all_checks = Windows.run_all_checks

    def and_then_repair(windows, report):
        run_all_checks(windows, report)
        db.run(IN_CENTS.replace("* 100", "/ 100"))

    monkeypatch.setattr(Windows, "run_all_checks", and_then_repair)

    assert [cause.object for cause in look(runtime).causes if cause.certainty == "confirmed"] == []


def test_rows_that_find_no_match_in_a_stopped_feed_are_not_blamed_on_the_join(db, open_runtime):
    db.run("""
        CREATE TABLE rates (day date, currency text, rate numeric NOT NULL, PRIMARY KEY (day, currency));
        INSERT INTO rates SELECT current_date - n, c, 1 + n / 99.0
            FROM generate_series(6, 60) n, unnest('{EUR,USD}'::text[]) c;
        CREATE TABLE payments (id int PRIMARY KEY, day date, currency text, amount numeric);
        INSERT INTO payments SELECT n, current_date - 60 + n / 20, ('{EUR,USD}'::text[])[1 + n % 2], 10 + n % 7
            FROM generate_series(0, 1199) n;
        CREATE VIEW converted AS SELECT p.id, p.amount * r.rate AS amount
            FROM payments p LEFT JOIN rates r ON r.currency = p.currency AND r.day = p.day""")

    incident = cold(db, open_runtime, "SELECT * FROM converted WHERE amount IS NULL")

    assert named(incident) == [("stale_data", "table:public.rates")]
