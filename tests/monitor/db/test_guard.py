"""The guard, against a real catalog. Each refusal has a harmless twin that must pass."""

from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import SecretStr

from monitor.artifacts import Artifact, ArtifactType
from monitor.config import MAX_CHECK_LENGTH
from monitor.data.checks import Check, run_check
from monitor.data.reader import DataReader
from monitor.db.catalog import read_table
from monitor.db.connection import Server
from monitor.db.credentials import Login
from monitor.db.guard.references import _READING_NODES
from monitor.db.guard.rules import Guard, Purpose
from monitor.errors import NotAllowed
from monitor.sql import parser
from monitor.workload.statements import StatementLoad
from profiler.plans.explain import plan_statement
from profiler.plans.sampling import TableSample
from tests import faults
from tests.harness import diagnose, server_log

SLOT = "pg_create_physical_replication_slot"
# Each is an integer, with room for another.
EXPRESSIONS = [
    "abs(@)",
    "-(@)",
    "1 + @",
    "(@)::int",
    "CAST(@ AS int)",
    "coalesce(NULL, @)",
    "greatest(1, @)",
    "nullif(@, 0)",
    "CASE @ WHEN 1 THEN 1 END",
    "CASE WHEN @ > 0 THEN 1 END",
    "CASE WHEN true THEN @ END",
    "CASE WHEN false THEN 1 ELSE @ END",
    "(ARRAY[@])[1]",
    "(ARRAY[1])[@]",
    "cardinality((ARRAY[1])[1:@])",
    "(ROW(@, 1.5, B'1') IS NULL)::int",
    "(@ IS NULL)::int",
    "((@ = 1) IS TRUE)::int",
    "(NOT @ = 1 AND true)::int",
    "(1 IN (2, @))::int",
    "(1 BETWEEN 0 AND @)::int",
    "(1 IS DISTINCT FROM @)::int",
    "(1 = ANY (ARRAY[@]))::int",
    "('a' LIKE 'b' ESCAPE chr(@))::int",
    "((1, 2) < (@, 3))::int",
    "('a' SIMILAR TO chr(@))::int",
    'length(chr(@) COLLATE "C")',
    "extract(day FROM make_interval(days => @))::int",
    "length(substring('a' FROM @))",
    "length(overlay('a' PLACING 'b' FROM @))",
    "length(trim(BOTH chr(@) FROM 'a'))",
    "position(chr(@) IN 'a')",
    "(current_timestamp AT TIME ZONE chr(@) IS NULL)::int",
    "num_nulls(VARIADIC ARRAY[@])",
    "length(xmlserialize(CONTENT xmlelement(NAME a, xmlattributes(@ AS b)) AS text))",
    "(xmlforest(@ AS a) IS NULL)::int",
]
QUERIES = [
    "SELECT @",
    "SELECT 1 WHERE @ > 0",
    "VALUES (1), (@)",
    "SELECT 1 LIMIT @",
    "SELECT 1 OFFSET @",
    "SELECT 1 FETCH FIRST (@) ROWS ONLY",
    "SELECT 1 FROM t ORDER BY a + @",
    "SELECT 1 FROM t GROUP BY a + @",
    "SELECT grouping(a) FROM t GROUP BY ROLLUP (a, a + @)",
    "SELECT 1 FROM t HAVING count(*) > @",
    "SELECT DISTINCT ON (a + @) 1 FROM t",
    "SELECT 1 FROM t JOIN t AS u ON t.a = @",
    "SELECT * FROM abs(@)",
    "SELECT 1 FROM ROWS FROM (abs(1), abs(@))",
    "SELECT 1 FROM t, LATERAL (SELECT @) AS l",
    "SELECT b FROM json_to_record(json_build_object('b', @)) AS r (b int)",
    "SELECT 1 FROM t TABLESAMPLE SYSTEM (@)",
    "SELECT 1 FROM t TABLESAMPLE SYSTEM (1) REPEATABLE (@)",
    "SELECT count(*) FILTER (WHERE a > @)::int FROM t",
    "SELECT (array_agg(a ORDER BY a + @))[1] FROM t",
    "SELECT mode() WITHIN GROUP (ORDER BY a + @) FROM t",
    "SELECT rank() OVER (PARTITION BY a + @)::int FROM t",
    "SELECT rank() OVER w::int FROM t WINDOW w AS (ORDER BY a + @)",
    "SELECT min(a) OVER (ROWS @ PRECEDING) FROM t",
    "SELECT min(a) OVER (ROWS BETWEEN 1 PRECEDING AND @ FOLLOWING) FROM t",
    "WITH unused AS (SELECT @) SELECT 1",
    "SELECT 1 UNION SELECT @",
    "(SELECT 1 LIMIT @) EXCEPT SELECT 2",
    "WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT @ FROM r) "
    "SEARCH DEPTH FIRST BY n SET o CYCLE n SET c USING p SELECT n FROM r",
    "SELECT 1 FROM XMLTABLE('/a' PASSING xmlelement(NAME a, @) COLUMNS b int)",
    "SELECT 1 FROM XMLTABLE('/a' PASSING '<a/>' COLUMNS b int PATH 'b' DEFAULT @)",
]
# Of later servers' grammar, or not valid in a view.
ONLY_PARSED = [
    "JSON_OBJECT('a': @ RETURNING jsonb)", "JSON_ARRAY(@)", "JSON_ARRAY(SELECT @)", "JSON_ARRAYAGG(@)", "JSON(@)",
    "JSON_OBJECTAGG('a': @)", "JSON_SCALAR(@)", "JSON_SERIALIZE(@)", "(@ IS JSON)", "$1::numeric(@)",
    "JSON_VALUE('1', '$' PASSING @ AS x)", "JSON_VALUE('1', '$' DEFAULT @ ON EMPTY)",
    "(SELECT 1 FROM JSON_TABLE('1', '$' COLUMNS (a int PATH '$' DEFAULT @ ON ERROR)))",
]  # fmt: skip
POSITIONS = [*EXPRESSIONS, *(f"({query})" for query in QUERIES), "EXISTS (SELECT @)::int", "(1 > ALL (SELECT @))::int"]
SPELLINGS = [
    "{}('s')", "pg_catalog . {} /* */ ('s')", '"{}"(\'s\')', "('s'::name).{}",
    "(SELECT n.{} FROM unnest(ARRAY['s'::name]) AS n)",
]  # fmt: skip
# It leaves a trace even if the transaction is rolled back.
TELLTALE = "LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RAISE LOG 'telltale ran as %', session_user; RETURN {}; END $$"


def calls(function):
    escaped = f'U&"\\{ord(function[0]):04x}{function[1:]}"'
    spelled = [*(spelling.format(function) for spelling in SPELLINGS), f"{escaped}('s')", f"{function.upper()}('s')"]
    return [f"length(({call})::text)" for call in spelled]


@pytest.fixture
def server_as(db, stack):
    def connect(role="pgmedic", **options):
        return stack.enter_context(closing(Server(Login(SecretStr(db.cluster.dsn(db.name, role))), **options)))

    db.run("CREATE TABLE t (a int, b text); INSERT INTO t SELECT n % 3, 'x' FROM generate_series(1, 300) n; ANALYZE t")
    return connect


def refusal(server, query, purpose=Purpose.CHECK):
    with server.read() as reader:
        reader.set("search_path", "public")
        try:
            Guard(purpose).require(reader, query)
        except NotAllowed as refused:
            return str(refused)
    return None


def test_the_positions_cover_every_node_that_the_guard_accepts():
    texts = [f"SELECT {position.replace('@', '1')}" for position in (*POSITIONS, *ONLY_PARSED)]
    seen = {parser.type_of(node) for text in texts for node in parser.walk(parser.parse(text)[0])}
    assert _READING_NODES - seen == {"ReturnStmt"}


@pytest.mark.slow
def test_a_call_is_found_however_it_is_nested_and_spelled(server_as):
    server = server_as()

    @settings(derandomize=True, database=None, deadline=None, max_examples=120, suppress_health_check=list(HealthCheck))
    @given(
        st.lists(st.sampled_from(POSITIONS + ONLY_PARSED), min_size=1, max_size=6), st.integers(0, len(SPELLINGS) + 1)
    )
    def check(positions, spelling):
        query = "SELECT @"
        for position in positions:
            query = query.replace("@", position.replace("@", "(@)"))
        assert SLOT in refusal(server, query.replace("@", calls(SLOT)[spelling]))
        assert refusal(server, query.replace("@", calls("quote_ident")[spelling])) is None

    check()


def test_a_call_is_found_in_every_position_of_a_query_and_of_a_view(db, server_as):
    server, session = server_as(), db.session()
    for number, position in enumerate(POSITIONS + ONLY_PARSED):
        for function, is_refused in ((SLOT, True), ("quote_ident", False)):
            query = f"SELECT {position.replace('@', calls(function)[number % len(SPELLINGS)])} AS v"
            assert (SLOT in (refusal(server, query) or "")) == is_refused, query
            if position in POSITIONS:
                session.execute(f"CREATE OR REPLACE VIEW inner_view AS SELECT v::text FROM ({query}) AS q")
                session.execute("CREATE OR REPLACE VIEW outer_view AS TABLE inner_view")
                assert (SLOT in (refusal(server, "TABLE outer_view") or "")) == is_refused, query


@pytest.mark.parametrize(
    ("setup", "query"),
    [
        ("CREATE OPERATOR !! (rightarg = int, function = @)", "SELECT OPERATOR(public.!!) a FROM t"),
        ("CREATE FUNCTION f(int) RETURNS bool LANGUAGE sql AS 'SELECT @($1)::bool'", "SELECT f(a) FROM t"),
        ("CREATE FUNCTION f(n int) RETURNS bool RETURN @(n)::bool", "SELECT (a).f FROM t"),
        ("CREATE FUNCTION f(n bool DEFAULT @(0)::bool) RETURNS bool RETURN n", "SELECT f()"),
        ("CREATE DOMAIN d AS int CHECK (@(VALUE)::bool)", "SELECT '{1}'::d[]"),
        ("CREATE DOMAIN d AS int CHECK (@(VALUE)::bool); CREATE TABLE u (a d[])", "SELECT FROM u WHERE a = '{1}'"),
        (
            "CREATE FUNCTION f(t) RETURNS int RETURN @($1.a)::int; "
            "CREATE CAST (t AS int) WITH FUNCTION f(t) AS IMPLICIT",
            "SELECT abs(t) FROM t",
        ),
        ("CREATE CAST (t AS int) WITH INOUT AS IMPLICIT", "SELECT t.@ FROM t"),
        ("CREATE AGGREGATE g(int) (sfunc = int4pl, stype = int, finalfunc = @)", "SELECT g(a) FROM t"),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (@(a)::bool)", "TABLE t"),
    ],
)
def test_a_call_is_followed_through_the_catalog(db, server_as, setup, query):
    server = server_as()
    db.run(setup.replace("@", "int4abs"))
    assert refusal(server, query.replace("@", "int4abs")) is None
    db.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TABLE t (a int, b text)")
    db.run(setup.replace("@", "pg_cancel_backend"))
    assert "pg_cancel_backend()" in refusal(server, query.replace("@", "pg_cancel_backend"))


def test_only_what_is_known_passes(db, server_as):
    db.run("CREATE EXTENSION citext; CREATE EXTENSION tablefunc; CREATE EXTENSION pg_trgm", role="postgres")
    db.run("CREATE TABLE people (mail citext); CREATE VIEW hashes AS SELECT passwd FROM pg_shadow")
    db.run(f"CREATE FUNCTION as_owner() RETURNS int SECURITY DEFINER {TELLTALE.format(1)}")
    db.run(f"CREATE FUNCTION inner_code() RETURNS int {TELLTALE.format(1)}")
    db.run("CREATE FUNCTION wrap() RETURNS int SECURITY DEFINER RETURN inner_code()", role="postgres")
    db.run(f"CREATE FUNCTION b(int) RETURNS int SECURITY DEFINER {TELLTALE.format(1)}")
    server = server_as()
    refused = {
        "SELECT wrap()": "inner_code()",
        "SELECT n.b FROM abs(1) AS n": "b()",
        "SELECT table_to_xml('pg_authid', true, true, '')": "table_to_xml()",
        "SELECT txid_current()": "txid_current()",
        "SELECT * FROM crosstab('SELECT 1') AS c (a int)": "crosstab()",
        "SELECT as_owner()": "rights or settings of its own",
        "TABLE hashes": "pg_shadow",
        "TABLE pg_stats": "pg_statistic",
        "TABLE pg_toast.pg_toast_2619": "pg_toast_2619",
        "SELECT * INTO copy FROM t": "only reads",
        "SELECT FROM t FOR SHARE": "only reads",
        "SELECT 1; SELECT 2": "several statements",
        "SELECT 1\0, pg_stat_reset()": "zero byte",
        "SELECT " + "+".join("1" * 100_000): "operators",
        "SELECT " + "f(" * 7000 + ")" * 7000: "not valid SQL",
    }
    allowed = [
        "SELECT replace(mail, 'a', 'b'), similarity(mail, 'a') FROM people WHERE mail = 'A' AND mail % 'b'",
        "SELECT * FROM pg_stat_activity, pg_locks, pg_stat_user_tables, pg_roles, pg_user, pg_stat_statements",
        "SELECT * FROM information_schema.columns, information_schema.tables, pg_settings, pg_replication_slots",
        "SELECT now() - interval '1 day', date_trunc('day', now())::date, to_char(now(), 'DD'), md5(b) FROM t",
        "SELECT t.b, pg_get_functiondef(1) FROM t, pg_publication_tables, pg_available_extensions, pg_rules, pg_views",
        " UNION ALL ".join(["SELECT 1"] * 2000),
    ]

    assert [query[:50] for query, reason in refused.items() if reason not in (refusal(server, query) or "")] == []
    assert [refusal(server, query, Purpose.RUN) for query in allowed] == [None] * len(allowed)


def test_the_longest_check_that_the_configuration_allows_runs(db, server_as):
    check = Check("c", db.name, "SELECT '".ljust(MAX_CHECK_LENGTH - 1, "x") + "'", 30)

    assert run_check(DataReader(server_as("pgmedic"), db.name), check).verdict == "failed"


def test_a_superusers_check_makes_no_slot(db, server_as):
    check = Check("c", db.name, f"SELECT * FROM (VALUES (1), (length((('made'::name).{SLOT})::text))) AS v", 5)

    result = run_check(DataReader(server_as("postgres"), db.name), check)

    assert (
        result.verdict,
        db.run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots", role="postgres"),
    ) == ("broken", [])


@pytest.mark.parametrize(
    ("role", "verdict"), [("pgmedic", "passed"), ("postgres", "broken"), ("fixer", "broken"), ("app", "broken")]
)
def test_a_check_runs_an_applications_code_only_as_a_role_that_just_reads(db, server_as, role, verdict):
    db.run(f"CREATE FUNCTION valid(int) RETURNS bool {TELLTALE.format('true')}")
    reader = DataReader(server_as(role, fixing_role="app"), db.name)

    assert run_check(reader, Check("c", db.name, "SELECT FROM t WHERE NOT valid(1)", 5)).verdict == verdict


def test_our_own_queries_cannot_be_taken_over_by_an_overload(db, server_as):
    db.run(f"CREATE FUNCTION hashtext(varchar) RETURNS int {TELLTALE.format(1)}")
    with pytest.raises(NotAllowed, match="hashtext"):
        DataReader(server_as("postgres"), db.name).own("SELECT hashtext(b::varchar) FROM t WHERE a = %s", (1,))


PLANNING_RUNS = {
    "a constant argument": ("", "SELECT FROM t WHERE a = f(1)"),
    "a constant column": ("", "SELECT f(x) FROM (SELECT 1 AS x) AS s"),
    "a view's constant": ("CREATE VIEW v AS SELECT 1 AS x", "SELECT f(x) FROM v"),
    "a view": ("CREATE VIEW v AS SELECT * FROM t WHERE a = f(1)", "SELECT FROM v"),
    "an inlined function": ("CREATE FUNCTION g(n int) RETURNS int RETURN n + f(1)", "SELECT g(a) FROM t"),
    "an index": ("CREATE INDEX ON t (a) WHERE a > f(1)", "SELECT FROM t"),
    "an index whose column drops out": ("CREATE INDEX ON t (f(coalesce(1, a)))", "SELECT FROM t"),
    "an extension's body": (
        """CREATE FUNCTION g(int, float8) RETURNS float8 IMMUTABLE RETURN f(1);
           CREATE OPERATOR * (leftarg = int, rightarg = float8, function = g)""",
        "SELECT FROM t WHERE a > sec_to_gc(5)",
    ),
    "statistics": ("CREATE STATISTICS s ON (a + f(1)) FROM t", "SELECT FROM t"),
    "a child's check": ("CREATE TABLE u (CHECK (a > f(1))) INHERITS (t)", "SELECT FROM t WHERE a = 1"),
    "a domain": ("CREATE DOMAIN d AS int CHECK (f(VALUE) > 0)", "SELECT '{1}'::d[]"),
    "an operator": (
        """CREATE FUNCTION g(int, int) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN f($1) > 0; END';
           CREATE OPERATOR === (leftarg = int, rightarg = int, function = g, restrict = eqsel)""",
        "SELECT FROM t WHERE a === 1",
    ),
}


def plan(server, db, text):
    with server.read() as reader:
        return plan_statement(reader, StatementLoad(Artifact(ArtifactType.QUERY, "1", db.name), text, role="app"))


@pytest.mark.parametrize(("setup", "query"), PLANNING_RUNS.values(), ids=PLANNING_RUNS)
def test_a_statement_whose_planning_runs_an_applications_code_is_not_planned(db, server_as, setup, query):
    if "sec_to_gc" in query:
        db.run("CREATE EXTENSION earthdistance CASCADE", role="postgres")
    db.run(f"CREATE FUNCTION f(int) RETURNS int {TELLTALE.format(1)}; {setup}")
    notices, session = [], db.session("SET client_min_messages = log")
    session.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    session.execute(f"EXPLAIN {query}")

    assert "telltale ran as app" in notices
    for role in ("pgmedic", "postgres"):
        with pytest.raises(NotAllowed, match="planning it could run"):
            plan(server_as(role), db, query)


def test_code_that_planning_leaves_alone_is_no_obstacle(db, server_as):
    db.run(f"""CREATE FUNCTION f(int) RETURNS int {TELLTALE.format(1)};
               CREATE FUNCTION each_time() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN f(1); END';
               CREATE FUNCTION doubled(n int) RETURNS int IMMUTABLE RETURN 2 * n;
               CREATE INDEX ON t (f(a), f(length(b))); ALTER TABLE t ADD CHECK (f(a) > 0); CREATE SEQUENCE s""")

    assert plan(server_as(), db, "SELECT each_time(), nextval('s') FROM t WHERE f(a) = doubled(2)").root.cost > 0


def test_a_statement_that_cannot_be_planned_safely_is_a_blind_spot(db, open_runtime):
    db.run(f"{faults.ORDERS}; CREATE FUNCTION lucky() RETURNS int {TELLTALE.format(7)}")
    runtime = open_runtime(db, target={"dsn": db.cluster.dsn(db.name)})
    db.load("SELECT * FROM orders WHERE customer = lucky()", pause=0.01)

    incident = diagnose(runtime)

    assert [spot for spot in incident.blind_spots if "planning it could run the application's function lucky()" in spot]
    assert "telltale ran as app" in server_log(db.cluster)
    assert "telltale ran as postgres" not in server_log(db.cluster)


def test_only_repeatable_expressions_are_counted_on_a_sample(db, server_as):
    db.run(f"CREATE FUNCTION mine(int) RETURNS int {TELLTALE.format(1)}")
    refused = ["mine(a) = 1", "random() > a", "pg_stat_reset() IS NULL", "a = (SELECT 1)", "a = (SubPlan 1)"]

    with server_as().read() as reader:
        sample = TableSample(reader, read_table(reader, "public", "t").parts, "ab", {"search_path": "public"})
        assert sample.can_evaluate("lower(b) = ANY ('{select}') AND COALESCE(a, 1) > 0")
        assert [expression for expression in refused if sample.can_evaluate(expression)] == []
