import pytest

from monitor.alerting.alerts import parse_body
from tests import faults
from tests.harness import alert_body, diagnose, named

TABLES = {"table:public.shipments", "table:public.scans"}


@pytest.mark.slow
def test_is_found_fixed_and_verified_as_a_safe_fix(db, open_runtime):
    faults.stale_statistics(db)

    incident = diagnose(open_runtime(db), apply="safe")

    assert {kind for kind, _ in named(incident)} == {"stale_statistics"}
    assert {name for _, name in named(incident)} <= TABLES
    fix = incident.causes[0].fix
    assert (fix.risk, fix.outcome, incident.status) == ("safe", "verified", "resolved")
    assert "Nested Loop" not in str(db.run(f"EXPLAIN {faults.BATCH_JOIN.format(77)}"))


@pytest.mark.slow
def test_with_values_that_the_driver_sends_apart(db, open_runtime):
    faults.new_batch(db)
    db.load(
        faults.BATCH_JOIN.format("%(batch)s"),
        lambda _: {"batch": 77},
        setup="SET plan_cache_mode = force_custom_plan",
        clients=1,
    )

    incident = diagnose(open_runtime(db))

    assert incident.causes
    assert set(named(incident)) <= {("stale_statistics", table) for table in TABLES}


@pytest.mark.slow
def test_a_value_that_the_statistics_have_never_seen(db, open_runtime):
    db.run("""
        CREATE TABLE staging (code int, state text);
        INSERT INTO staging SELECT n, 'old' FROM generate_series(1, 3000) n;
        ANALYZE staging""")
    db.run("UPDATE staging SET state = 'new'")
    db.load(
        "SELECT count(*) FROM staging a JOIN staging b USING (code) WHERE a.state = 'new' AND b.state = 'new'",
        clients=1,
    )

    assert named(diagnose(open_runtime(db))) == [("stale_statistics", "table:public.staging")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "statement",
    ["SELECT count(*) FROM shipments WHERE batch = 77", faults.BATCH_JOIN.format(3)],
    ids=["the plan is good anyway", "the new rows are not read"],
)
def test_stale_statistics_that_hurt_nobody_are_no_cause(db, open_runtime, statement):
    faults.new_batch(db)
    db.load(statement, clients=1)

    assert diagnose(open_runtime(db), alerts=parse_body(alert_body())).causes == []


@pytest.mark.slow
def test_correlated_columns_are_not_called_stale(db, open_runtime):
    db.run("""
        CREATE TABLE places (a int, b int, c int, code int);
        INSERT INTO places SELECT n % 40, n % 40, n % 40, n FROM generate_series(1, 40000) n;
        CREATE INDEX ON places (a); ANALYZE places""")
    db.load(
        """SELECT count(*) FROM places x JOIN places y USING (code)
               WHERE (x.a, x.b, x.c) = (1, 1, 1) AND (y.a, y.b, y.c) = (1, 1, 1)""",
        clients=1,
    )

    incident = diagnose(open_runtime(db))

    assert incident.description.symptoms
    assert "stale_statistics" not in dict(named(incident))
