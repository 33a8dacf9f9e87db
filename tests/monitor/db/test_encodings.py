import psycopg
import pytest

from tests import faults
from tests.harness import diagnose, failures, named

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(own_cluster):
    """Its statements' texts would spoil those of other tests."""
    return own_cluster(autovacuum="off")


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
@pytest.mark.parametrize("is_home", [True, False])
def test_a_table_with_an_accent_gets_its_index(new_database, open_runtime, stack, encoding, is_home):
    db = new_database(encoding=encoding)
    db.cluster.dsn = lambda *arguments, plain=db.cluster.dsn: f"{plain(*arguments)}&client_encoding=utf8"
    db.run(faults.ORDERS.replace("orders", '"Café ""Ü"""').replace("customer", '"Kündin"'))
    db.load(
        'SELECT * FROM "Café ""Ü""" WHERE "Kündin" = %s AND note <> \'é\'', lambda chance: [chance.randrange(20000)]
    )

    incident = diagnose(open_runtime(db if is_home else new_database()), watch=2, apply="all")

    assert named(incident) == [("missing_index", 'table:public."Café ""Ü"""')]
    assert incident.causes[0].fix.outcome == "verified"
    assert incident.blind_spots == []


@pytest.mark.parametrize("home", ["UTF8", "LATIN1", "WIN1252", "EUC_JP", "SQL_ASCII"])
def test_no_text_of_any_database_blinds_it(new_database, open_runtime, stack, home):
    db, raw, latin, unicode = (
        new_database(f"é{n}", encoding=one) for n, one in enumerate((home, "SQL_ASCII", "LATIN1", "UTF8"))
    )
    faults.missing_index(db)
    texts = {
        raw: b'SELECT 1 AS "\xff\x81"',
        latin: 'SELECT 2 AS "é\\"'.encode("latin1"),
        unicode: 'SELECT 3 AS "🐘"'.encode(),
    }
    raw.session().execute(b'CREATE TABLE "\xe9" (id serial PRIMARY KEY)')
    sessions = {other.session("BEGIN"): text for other, text in texts.items()}
    runtime = open_runtime(db)
    watcher = runtime.handlers["prod"].watcher
    watcher.collect()
    for session, text in sessions.items():
        assert session.pgconn.exec_(text).status == psycopg.pq.ExecStatus.TUPLES_OK

    incident = diagnose(runtime, watch=2)

    assert named(incident) == [("missing_index", "table:public.orders")], (
        incident.description.top_queries,
        incident.blind_spots,
    )
    assert failures(watcher) == {}
    assert [spot for spot in incident.blind_spots if "texts are only sampled" not in spot] == []
    assert bool(incident.blind_spots) == (home != "SQL_ASCII")
    seen = {session.database: session.query for session in watcher.sessions_now().sessions}
    assert (seen[latin.name], seen[unicode.name]) == ('SELECT 2 AS "é\\"', 'SELECT 3 AS "🐘"')
