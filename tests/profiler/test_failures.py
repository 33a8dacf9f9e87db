"""Each error is provoked on a real server. Where its remedy has SQL, the statement must succeed after it."""

import psycopg
import pytest

from monitor.db.reader import Reader
from monitor.logs.parse import LogEntry
from profiler.failures.known_errors import explain
from tests.harness import diagnose, named

LONG = "(SELECT string_agg(md5(g::text), '') FROM generate_series(1, {}) AS g)"
T = 'CREATE TABLE "T" (id int PRIMARY KEY, v varchar(3), n numeric(3,1), s smallint, b text); '
ROW = """INSERT INTO "T" (id) VALUES (1); """
UPSERT = """INSERT INTO "T" (id, b) VALUES (2, 'x') ON CONFLICT (b) DO NOTHING"""
TRIGGER = """CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {}; RETURN NEW; END $$;
    CREATE TRIGGER g AFTER INSERT ON "T" FOR EACH ROW EXECUTE FUNCTION f()"""
PARTS = """CREATE TABLE p (k {}) PARTITION BY RANGE (k); CREATE TABLE p1 PARTITION OF p FOR VALUES FROM ({}) TO ({})"""
CHILDREN = """CREATE TABLE a (t int REFERENCES "T" ON DELETE CASCADE); CREATE TABLE c (t int REFERENCES "T" DEFERRABLE);
    INSERT INTO c VALUES (1)"""
FIXED = [
    (ROW + CHILDREN, 'DELETE FROM "T"', "ON DELETE NO ACTION, while 1 of the 1"),
    ("", """INSERT INTO "T" (id, v) VALUES (1, 'secret')""", '"T".v is character varying(3)'),
    (ROW, 'UPDATE "T" SET n = 1000', '"T".n is numeric(3,1)'),
    (ROW, 'UPDATE "T" SET s = 100000', '"T".s is smallint'),
    ("", UPSERT, "no unique index on (b)"),
    ('CREATE INDEX i ON "T" (b)', f'INSERT INTO "T" (id, b) VALUES (1, {LONG.format(100)})', "index public.i on (b)"),
    ('CREATE INDEX i ON "T" (b)', f'INSERT INTO "T" (id, b) VALUES (1, {LONG.format(900)})', "index public.i on (b)"),
    ("CREATE TABLE r AS SELECT 1 AS k; CREATE PUBLICATION u FOR TABLE r", "DELETE FROM r", "is in u and has no"),
    (PARTS.format("int", 0, 10), "INSERT INTO p VALUES (25)", "past the last"),
    (PARTS.format("timestamptz", "'2024-11-01'", "'2024-12-01'"), "INSERT INTO p VALUES ('2025-01-31')", "past the"),
    (PARTS.format("date", "'2024-11-01'", "'2024-11-08'"), "INSERT INTO p VALUES ('2024-11-08')", "past the last"),
    ('REVOKE DELETE ON "T" FROM app', 'DELETE FROM "T"', "app has no DELETE"),
    ("CREATE SEQUENCE q; REVOKE ALL ON q FROM app", "SELECT nextval('q')", "app has no USAGE on public.q"),
    ("CREATE SCHEMA z; CREATE TABLE z.t (); REVOKE USAGE ON SCHEMA z FROM app", "TABLE z.t", "no USAGE on z"),
    ("CREATE FUNCTION f() RETURNS int RETURN 1; REVOKE ALL ON FUNCTION f FROM app, public", "SELECT f()", "EXECUTE"),
    (f"CREATE SCHEMA z; CREATE TABLE z.t (); {TRIGGER.format('PERFORM FROM t')}", ROW, "z.t without the schema"),
    ("CREATE MATERIALIZED VIEW m AS SELECT 1 WITH NO DATA", "TABLE m", "public.m has not been refreshed"),
]
EXPLAINED = [
    (ROW, ROW, "for each (id), and the INSERT has no ON CONFLICT"),
    (ROW + CHILDREN, "INSERT INTO c VALUES (2)", 'each (t) of public.c to be in public."T"'),
    ('ALTER TABLE "T" ADD x int NOT NULL', ROW, "no default, and was added"),
    ('ALTER TABLE "T" ADD CHECK (id > 1) NOT VALID', ROW, "was added NOT VALID"),
    ('CREATE UNIQUE INDEX i ON "T" (b) WHERE id > 0', UPSERT, "public.i is partial"),
    ('ALTER TABLE "T" ADD UNIQUE (b) DEFERRABLE', UPSERT, "is deferrable"),
    ('CREATE VIEW w AS TABLE "T"', """INSERT INTO "T" (id, v) VALUES (1, 'secret')""", "varying(3)"),
    (PARTS.format("int", 0, 10), "INSERT INTO p VALUES (9999)", "no default one"),
    ('ALTER TABLE "T" ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY', ROW, "no policy at all"),
    (TRIGGER.format('INSERT INTO "T" (id) VALUES (NEW.id + 1)'), ROW, 'trigger g on public."T" runs; code calls'),
    (TRIGGER.format("PERFORM NEW.b") + '; ALTER TABLE "T" RENAME b TO c', ROW, "renamed or altered (c)"),
    ("CREATE TYPE e AS ENUM ('a')", "SELECT 'secret'::e", "1 labels of public.e"),
    ("CREATE SCHEMA z; CREATE TABLE z.t ()", "TABLE t", "exists as z.t"),
    ('PREPARE x AS TABLE "T"; ALTER TABLE "T" ADD y int', "EXECUTE x", "before its result's columns changed"),
    ("CREATE TABLE d (id serial UNIQUE); INSERT INTO d VALUES (1)", "INSERT INTO d DEFAULT VALUES", "has a default"),
    ("CREATE MATERIALIZED VIEW m AS SELECT 1", "REFRESH MATERIALIZED VIEW CONCURRENTLY m", "by a unique index"),
    ("", "SELECT pg_notify('c', repeat('x', 9000))", "8000 bytes"),
    ("", "SELECT (VALUES (1), (2))", "finds several"),
    ("", "SELECT 1 = 'a'::text", "types do not match"),
]


def provoke(db, setup, statement, words):
    client = db.session(T)
    if "PUBLICATION" in setup:
        db.run(f"{setup}; ALTER TABLE r OWNER TO app", role="postgres")
    elif setup:
        client.execute(setup)
    with pytest.raises(psycopg.Error) as raised:
        client.execute(statement)
    said = raised.value.diag
    message, detail = said.message_primary, said.message_detail or ""
    entry = LogEntry(0, "ERROR", message, detail, statement, None, None, None, None, None, said.context or "")
    watcher = db.session("SET search_path = pg_catalog", role="pgmedic")
    explanation = explain(Reader(watcher), entry, ("app",))

    assert words in "; ".join(explanation.chain)
    assert "secret" not in repr(explanation)
    return client, explanation.remedies[0].sql


@pytest.mark.parametrize(("setup", "statement", "words"), FIXED, ids=[case[2] for case in FIXED])
def test_the_sql_ends_the_error(db, setup, statement, words):
    client, steps = provoke(db, setup, statement, words)

    for step in steps:
        client.execute(step)
    client.execute(statement)


@pytest.mark.parametrize(("setup", "statement", "words"), EXPLAINED, ids=[case[2] for case in EXPLAINED])
def test_no_sql_is_offered_where_none_is_sure_to_work(db, setup, statement, words):
    assert provoke(db, setup, statement, words)[1] == ()


@pytest.mark.slow
def test_a_sequence_that_upserts_have_used_up_is_widened_with_its_foreign_keys(db, open_runtime):
    db.run("""CREATE TABLE t (id serial PRIMARY KEY, k int UNIQUE); CREATE TABLE c (t int REFERENCES t);
              INSERT INTO t (k) VALUES (1); ANALYZE t; SELECT setval('t_id_seq', 2140000000)""")
    db.load("INSERT INTO t (k) VALUES (1) ON CONFLICT DO NOTHING", clients=1, pause=0.05)

    incident = diagnose(open_runtime(db))

    assert named(incident) == [("sequence_exhaustion", "sequence:public.t_id_seq")]
    assert "draws a value even when the row exists" in incident.causes[0].chain[-1]
    db.session(*incident.causes[0].fixes[0].action.statements())
    db.run("SELECT setval('t_id_seq', 3e9::bigint); INSERT INTO t (k) VALUES (2); INSERT INTO c SELECT id FROM t")
