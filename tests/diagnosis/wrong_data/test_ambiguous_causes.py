"""Where the facts allow another story, the cause stays suspected and the repair stays advice."""

import time

import pytest

from monitor.errors import Refused
from profiler.data.profiles.snapshots import Snapshots
from tests.diagnosis.wrong_data.shop import AMOUNT, IN_CENTS, TABLE, look, open_shop, rows_of
from tests.harness import act, named

pytestmark = pytest.mark.slow

NULLS = f'UPDATE {TABLE} SET "Amount %" = NULL WHERE id > 1100'
SALES = """CREATE OR REPLACE VIEW sales AS SELECT p.order_id, p.amount, p.placed_at, c.country
           FROM paid AS p JOIN "Raw".customers AS c ON c.id = p."customerId" """
FILLED = "SELECT * FROM sales WHERE amount IS NULL"


def confirmed(incident):
    return [(cause.kind, cause.object) for cause in incident.causes if cause.certainty == "confirmed"]


@pytest.mark.parametrize(
    ("backups", "reason"),
    [
        (
            f"""CREATE TABLE orders_backup AS SELECT * FROM {TABLE};
                UPDATE orders_backup SET "Amount %" = 1 WHERE id = 999""",
            "differ from the column in some correct rows",
        ),
        (
            f"""ALTER TABLE {TABLE} ADD billed numeric, ADD settled numeric;
                UPDATE {TABLE} SET billed = "Amount %", settled = "Amount %" + (id > 1150)::int""",
            "give different values",
        ),
    ],
)
def test_values_are_not_taken_from_a_witness_that_is_contradicted(db, open_runtime, backups, reason):
    runtime = open_shop(db, open_runtime, filled=FILLED)
    db.run(f"{backups}; {NULLS}")
    damaged = rows_of(db)

    (cause,) = look(runtime, apply="all").causes

    assert (cause.object, cause.fix.risk) == (AMOUNT, "manual")
    assert reason in cause.fix.cost
    assert rows_of(db) == damaged


@pytest.mark.parametrize("warm", [True, False])
def test_a_stored_copy_is_not_blamed_for_rows_that_its_source_lost(db, open_runtime, warm):
    same = "SELECT FROM kept FULL JOIN daily_revenue AS d USING (day) WHERE kept.orders IS DISTINCT FROM d.orders"
    runtime = open_shop(db, open_runtime, warm=False, same=same)
    db.run("CREATE MATERIALIZED VIEW kept AS SELECT * FROM daily_revenue")
    assert not warm or look(runtime).status == "healthy"
    kept = rows_of(db, "kept")
    db.run(f"DELETE FROM {TABLE} WHERE id BETWEEN 200 AND 500")

    incident = look(runtime, apply="all")

    assert ("stale_data", "view:public.kept") not in confirmed(incident)
    assert not warm or named(incident) == [("lost_rows", f"table:{TABLE}")]
    assert rows_of(db, "kept") == kept


def test_an_edit_that_has_stood_for_weeks_is_not_blamed_for_a_report(db, open_runtime):
    runtime = open_shop(db, open_runtime, filled=FILLED)
    snapshots = Snapshots(runtime.handlers["prod"].watcher.target.history, db.name)
    db.run(f"{SALES} WHERE c.id <> 7")
    look(runtime)
    look(runtime)
    report = "Daily revenue looks low"
    assert confirmed(look(runtime, user_report=report)) == [("wrong_filter", "view:public.sales")]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "profiler.data.changes.definition_history.RECENT_SECONDS",
            time.time() - snapshots.definitions("public.sales")[0][0],
        )
        assert look(runtime, user_report=report).causes == []


def test_of_two_edits_neither_is_confirmed_by_a_report_alone(db, open_runtime):
    runtime = open_shop(db, open_runtime, filled=FILLED)
    db.run(f"""{SALES} WHERE c.id <> 7;
               CREATE OR REPLACE VIEW paid AS SELECT id AS order_id, "customerId", "Amount %" AS amount, placed_at
               FROM {TABLE} WHERE status = 'paid' AND id > 30""")

    incident = look(runtime, user_report="Daily revenue looks low")

    assert incident.causes
    assert len(incident.causes) == 1 or confirmed(incident) == []


def test_a_column_is_not_renamed_back_under_a_client_that_uses_its_new_name(db, open_runtime):
    runtime = open_shop(db, open_runtime, known=f"SELECT id FROM {TABLE} WHERE status = 'lost'")
    db.run(f"ALTER TABLE {TABLE} RENAME status TO phase")
    db.run(f"SELECT count(*) FROM {TABLE} WHERE phase = 'paid'")

    (cause,) = look(runtime, apply="all").causes

    assert (cause.kind, cause.fix.risk) == ("renamed_column", "manual")
    assert "already uses the new name" in cause.fix.cost


def test_rows_are_not_repaired_by_a_key_that_does_not_tell_them_apart(db, open_runtime):
    db.run("""CREATE TABLE fees AS SELECT greatest(n, 2) AS id, (5 + n * 37 % 9500 / 100.0)::numeric(12, 2) AS fee
              FROM generate_series(1, 2000) AS n""")
    runtime = open_shop(db, open_runtime, plausible="SELECT FROM fees WHERE fee > 400")
    db.run("UPDATE fees SET fee = fee * 100 WHERE id > 1800")

    (cause,) = look(runtime, apply="all").causes

    assert (cause.fix.risk, "does not identify the table's rows" in cause.fix.cost) == ("manual", True)


def test_an_undo_does_not_set_off_a_new_trigger(db, open_runtime):
    runtime = open_shop(db, open_runtime)
    db.run(IN_CENTS)
    incident, repaired = look(runtime, apply="all"), rows_of(db)
    db.run(
        f"CREATE TRIGGER t BEFORE UPDATE ON {TABLE} FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()"
    )

    with pytest.raises(Refused, match="trigger"):
        act(runtime, "undo", incident)
    assert rows_of(db) == repaired


def test_failing_checks_past_the_limit_are_named(db, open_runtime):
    checks = {f"c{number:02}": f"SELECT FROM sales WHERE amount > {500 + number}" for number in range(13)}
    runtime = open_shop(db, open_runtime, warm=False, **checks)
    db.run(IN_CENTS)

    incident = look(runtime)

    assert named(incident) == [("unit_drift", AMOUNT)]
    assert [spot for spot in incident.blind_spots if "traced, and not c12" in spot]
