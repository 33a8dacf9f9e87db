"""An index on an expression needs the application's names, and lends it nothing."""

import pytest

from daemon.remedy.actions.build_index import BuildIndexRunner
from diagnosis.fixes.actions.indexes import BuildIndex, NewIndex
from monitor.errors import Refused
from tests.daemon.remedy.fixing_role import admin_of

SCHEMA = """
    CREATE TABLE people (mail text); INSERT INTO people VALUES ('A@example.org');
    CREATE FUNCTION folded(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
        ASSERT current_user = 'app', 'it ran as ' || current_user;
        RETURN pg_catalog.lower($1);
    END $$"""


@pytest.fixture
def build(db, open_runtime, stack):
    db.run(SCHEMA)
    runtime = open_runtime(db, target={"admin_dsn": db.cluster.dsn(db.name)})
    oid = db.ask("SELECT 'people'::regclass::oid")
    index = NewIndex(table="public.people", table_oid=oid, name="by_mail", qualified_name="public.by_mail")
    admin = stack.enter_context(admin_of(runtime, db.name))

    def runner(key):
        action = BuildIndex(
            database=db.name, method="btree", keys=(key,), column_types={}, search_path="public", parts=(index,)
        )
        return BuildIndexRunner(action, admin)

    return runner


def test_the_applications_function_runs_as_the_owner_and_its_path_does_not_stay(db, build):
    runner = build("(folded(mail))")

    runner.recheck()
    runner.apply()

    assert len(db.indexes()) == 1
    assert runner.admin.reader.run("SHOW search_path") == [("pg_catalog",)]


def test_on_a_superusers_table_only_the_servers_own_functions_are_indexed(db, build):
    db.run("ALTER TABLE people OWNER TO postgres", role="postgres")

    build("(lower(mail)) text_pattern_ops").recheck()
    with pytest.raises(Refused, match="folded"):
        build("(folded(mail))").recheck()
