"""A repair changes no more than it says, shows its originals to nobody, and lends its rights to no application."""

import psycopg
import pytest

from daemon.remedy.actions.transaction import TransactionRunner
from tests.diagnosis.wrong_data.shop import IN_CENTS, MATCHES_BANK, TABLE, look, open_shop, rows_of
from tests.harness import act

SAVED = "SELECT oid::regclass::text FROM pg_class WHERE relname LIKE 'pgmedic%' AND relkind = 'r'"
VISITS = """
    CREATE TABLE people (mail citext PRIMARY KEY, plan text);
    INSERT INTO people SELECT 'p' || n || '@x.test', (ARRAY['free', 'paid'])[1 + n % 2]
        FROM generate_series(1, 50) AS n;
    CREATE TABLE visits (id int PRIMARY KEY, mail citext, minutes int);
    INSERT INTO visits SELECT n, CASE WHEN n % 5 = 0 THEN 'P' ELSE 'p' END || 1 + n % 50 || '@x.test', 1 + n % 30
        FROM generate_series(1, 500) AS n;
    CREATE VIEW usage AS {}"""
USAGE = "SELECT v.id, v.minutes, p.plan FROM visits AS v JOIN people AS p USING (mail)"
RUNS_A_QUERY = "query_to_xml('SELECT 1', true, true, '') IS NOT NULL"
KEEPS_A_LOG = """
    CREATE TABLE public.ran_as (who text);
    GRANT ALL ON public.ran_as TO PUBLIC;
    CREATE FUNCTION public.note() RETURNS void LANGUAGE plpgsql AS $$
        BEGIN IF current_user = 'fixer' THEN INSERT INTO public.ran_as VALUES (current_user); END IF; END $$;
    CREATE FUNCTION public.is_fine(numeric) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$
        BEGIN PERFORM public.note(); RETURN true; END $$"""


def fix_after(runtime, incident):
    return act(runtime, "approve", incident).causes[0].fix


@pytest.fixture
def diagnosed(db, open_runtime):
    """Amounts in cents, with their repair on offer."""
    runtime = open_shop(db, open_runtime)
    db.run(IN_CENTS)
    return runtime, look(runtime)


def with_a_filter_on_usage(db, open_runtime, definition, path="public"):
    db.run("CREATE EXTENSION citext", role="postgres")
    db.run(VISITS.format(USAGE))
    create = f"SET search_path = {path}; CREATE OR REPLACE VIEW public.usage AS {definition}"
    db.run(create)
    check = "SELECT 1 WHERE (SELECT count(DISTINCT plan) FROM usage) < 2"
    runtime = open_runtime(db, target={"checks": [{"name": "both_plans", "sql": check}]})
    assert look(runtime).status == "healthy"
    clean = rows_of(db, "usage")
    db.run(f"{create} WHERE p.plan = 'free'")
    return runtime, clean


@pytest.mark.slow
@pytest.mark.parametrize(
    "definition",
    [
        USAGE,
        pytest.param(USAGE.replace("USING (mail)", "ON v.mail IS NOT DISTINCT FROM p.mail"), marks=pytest.mark.slow),
    ],
    ids=["using", "is not distinct"],
)
def test_a_restored_view_and_its_undo_still_ignore_case(db, open_runtime, definition):
    runtime, clean = with_a_filter_on_usage(db, open_runtime, definition)
    filtered = rows_of(db, "usage")

    incident = look(runtime, apply="all")

    assert (incident.causes[0].fix.outcome, len(clean), rows_of(db, "usage")) == ("verified", 500, clean)
    act(runtime, "undo", incident)
    assert rows_of(db, "usage") == filtered


def test_a_view_that_no_search_path_can_give_again_is_left_alone(db, open_runtime):
    """Its USING minds case, and its other comparison does not."""
    definition = """SELECT v.id, v.minutes, p.plan, v.mail OPERATOR(public.=) 'P1@X.TEST' AS is_first
                    FROM public.visits AS v JOIN public.people AS p USING (mail)"""
    runtime, _ = with_a_filter_on_usage(db, open_runtime, definition, path="pg_catalog")
    filtered = rows_of(db, "usage")

    fix = look(runtime, apply="all").causes[0].fix

    assert (fix.outcome, "operators" in fix.result, rows_of(db, "usage")) == ("refused", True, filtered)


@pytest.mark.parametrize("scope", ["ALL TABLES", pytest.param('TABLES IN SCHEMA "Raw"', marks=pytest.mark.slow)])
def test_originals_are_never_published(db, diagnosed, scope):
    if "SCHEMA" in scope and db.ask("SELECT current_setting('server_version_num')::int") < 150000:
        pytest.skip("It came with PostgreSQL 15.")
    (runtime, incident), damaged = diagnosed, rows_of(db)
    db.run(f"CREATE PUBLICATION feed FOR {scope}", role="postgres")

    refused = fix_after(runtime, incident)
    assert (refused.outcome, "feed" in refused.result) == ("refused", True)

    advice = look(runtime, apply="all").causes[0].fix
    assert (advice.risk, "feed" in advice.cost, rows_of(db)) == ("manual", True, damaged)
    by_hand = db.session(*advice.statements)
    published = by_hand.execute("SELECT tablename FROM pg_publication_tables WHERE tablename LIKE 'pgmedic%'")
    assert (published.fetchall(), db.run(MATCHES_BANK)) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize("by_hand", [False, True])
def test_default_privileges_do_not_open_the_originals(db, diagnosed, by_hand):
    (runtime, incident), reader = diagnosed, f"anon_{db.name}"
    db.cluster.add_role(reader)
    db.run(f'GRANT USAGE ON SCHEMA "Raw" TO {reader}')
    db.run(f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reader}, PUBLIC", role="fixer")

    if by_hand:
        db.session(*incident.causes[0].fix.statements, role="fixer")
    else:
        assert fix_after(runtime, incident).outcome == "verified"

    saved = db.ask(SAVED)
    assert db.run(f"SELECT count(*) FROM {saved}", role="fixer") == [(100,)]
    assert db.ask("SELECT relpersistence::text FROM pg_class WHERE oid = %s::regclass", saved) == "p"
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        db.run(f"TABLE {saved}", role=reader)


TAXED = """
    CREATE TABLE rates AS SELECT 2 AS factor;
    CREATE FUNCTION taxed(amount int) RETURNS int STABLE LANGUAGE plpgsql AS $$
        BEGIN RETURN amount * (SELECT factor FROM rates); END $$;
    CREATE TABLE sales AS SELECT n AS id, n % 9 AS amount FROM generate_series(1, 100) AS n;
    CREATE MATERIALIZED VIEW gross AS SELECT id, taxed(amount) AS amount FROM sales;
    INSERT INTO sales SELECT n, n % 9 FROM generate_series(101, 120) AS n"""
COMPLETE = [{"name": "complete", "sql": "SELECT id FROM sales EXCEPT SELECT id FROM gross"}]


def test_a_refresh_finds_what_the_owners_functions_name_without_a_schema(db, open_runtime):
    db.run(TAXED)

    fix = look(open_runtime(db, target={"checks": COMPLETE}), apply="all").causes[0].fix

    assert (fix.outcome, db.ask("SELECT count(*) FROM gross")) == ("verified", 120)


def test_a_superusers_view_is_not_refreshed_through_an_applications_function(db, open_runtime):
    db.run(TAXED)
    db.run("ALTER MATERIALIZED VIEW gross OWNER TO postgres", role="postgres")
    runtime = open_runtime(db, target={"checks": COMPLETE, "admin_dsn": db.cluster.dsn(db.name)})

    fix = look(runtime, apply="all").causes[0].fix

    assert (fix.outcome, "taxed()" in fix.result, db.ask("SELECT count(*) FROM gross")) == ("refused", True, 100)


def test_a_repair_runs_no_code_that_the_application_has_attached(db, diagnosed):
    (runtime, incident), damaged = diagnosed, rows_of(db)
    db.run(f"{KEEPS_A_LOG}; CREATE DOMAIN fine AS numeric CHECK (is_fine(VALUE))")
    table = f"ALTER TABLE {TABLE}"
    attachments = {
        f'{table} ADD CONSTRAINT c CHECK (is_fine("Amount %"))': f"{table} DROP CONSTRAINT c",
        f'CREATE INDEX i ON {TABLE} (id) WHERE is_fine("Amount %")': 'DROP INDEX "Raw".i',
        f'{table} ADD g boolean GENERATED ALWAYS AS (is_fine("Amount %")) STORED': f"{table} DROP g",
        f'{table} ADD d fine GENERATED ALWAYS AS ("Amount %") STORED': f"{table} DROP d",
        f"{table} ADD CONSTRAINT c CHECK ({RUNS_A_QUERY})": f"{table} DROP CONSTRAINT c",
        """CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM public.note(); END';
           ALTER FUNCTION on_ddl OWNER TO app;
           CREATE EVENT TRIGGER e ON ddl_command_end EXECUTE FUNCTION on_ddl()""": "DROP EVENT TRIGGER e",
    }
    for attach, detach in attachments.items():
        db.run(attach, role="postgres")
        fix = fix_after(runtime, incident)
        db.run(detach, role="postgres")
        assert (fix.outcome, "an application's code" in fix.result) == ("refused", True), attach

    assert (db.run("TABLE ran_as"), rows_of(db)) == ([], damaged)
    db.run(next(iter(attachments)))
    advice = look(runtime).causes[0].fix
    assert (advice.risk, "is_fine()" in advice.cost) == ("manual", True)


def just_after_the_repair(monkeypatch, do):
    apply = TransactionRunner.apply
    monkeypatch.setattr(TransactionRunner, "apply", lambda runner: (apply(runner), do()))


def test_a_repair_whose_check_cannot_run_afterwards_is_taken_back(db, diagnosed, monkeypatch):
    (runtime, incident), damaged = diagnosed, rows_of(db)
    just_after_the_repair(monkeypatch, lambda: db.session("BEGIN", "LOCK TABLE bank"))

    fix = fix_after(runtime, incident)

    assert (fix.outcome, "could not be checked" in fix.result) == ("undone", True)
    assert (rows_of(db), db.run(SAVED)) == (damaged, [])


def test_a_repair_after_which_values_are_gone_is_not_verified(db, diagnosed, monkeypatch):
    just_after_the_repair(monkeypatch, lambda: db.run('UPDATE "Raw".customers SET country = NULL'))

    fix = fix_after(*diagnosed)

    assert (fix.outcome, "values of public.sales.country become NULL" in fix.result) == ("undone", True)
