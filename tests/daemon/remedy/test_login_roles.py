"""A role's settings apply at login, whatever role the session then takes."""

import pytest

from daemon.replay.servers.load import Load
from tests import faults
from tests.harness import act, diagnose, wait_for

SORT = "SELECT count(*) FROM (SELECT note FROM orders ORDER BY note OFFSET 0) AS sorted"


@pytest.fixture
def as_web(db):
    """Logs in as web, and works as app."""
    db.cluster.add_role("web", "NOINHERIT IN ROLE app")
    db.callback(db.run, "DROP ROLE web", role="postgres")
    db.run(f"{faults.ORDERS}; ALTER TABLE orders SET (parallel_workers = 0)")

    def start(statement):
        def work(connection, _):
            connection.execute("SET ROLE app")
            connection.execute(statement)

        load = db.enter_context(Load(db.cluster.dsn(db.name, "web"), work, clients=1, pause=0.002))
        wait_for(lambda: load.latencies)

    return start


@pytest.mark.slow
def test_work_mem_is_offered_to_the_login_role(db, as_web, open_runtime):
    db.run(f"ALTER DATABASE {db.name} SET work_mem = '64kB'")
    as_web(SORT)

    incident = diagnose(open_runtime(db))

    assert [cause.kind for cause in incident.causes] == ["temp_spill"]
    (statement,) = incident.causes[0].fix.statements
    assert statement.startswith('ALTER ROLE "web" SET work_mem')


@pytest.mark.slow
def test_a_bad_setting_of_the_login_role_is_found_and_a_protected_role_behind_it_is_spared(db, as_web, open_runtime):
    for name in ("enable_indexscan", "enable_bitmapscan"):
        db.run(f"ALTER ROLE web SET {name} = off", role="postgres")
    as_web("SELECT * FROM orders WHERE id = 7")
    runtime = open_runtime(db, target={"admin_dsn": db.cluster.dsn(db.name)}, fixes={"protected_roles": ["app"]})

    incident = diagnose(runtime)

    assert incident.causes[0].kind == "bad_setting"
    assert incident.causes[0].fix.statements[0].startswith('ALTER ROLE "web" RESET enable_')
    fix = act(runtime, "approve", incident).causes[0].fix
    assert (fix.outcome, "role web can act as it" in fix.result) == ("refused", True)
