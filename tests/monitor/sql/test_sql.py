"""Inputs and what the SQL module must make of them."""

import subprocess
import sys

import pytest

from monitor.artifacts import relation_of
from monitor.sql.classification import command_of, command_title, fills_from_query, is_backup_statement
from monitor.sql.identity import fingerprint, is_query_id
from monitor.sql.index_definitions import built_concurrently, built_on_partitions, index_body
from monitor.sql.names import outline_of
from monitor.sql.redaction import masked_statement, sql_without_passwords
from monitor.sql.tokens import all_tokens, replace_parameters


@pytest.mark.parametrize(
    ("sql", "shown"),
    [
        ("SELECT a FROM t WHERE b = $1 AND c = 'x'", "SELECT a FROM t WHERE b = ? AND c = ?"),
        ("SELECT -1, a - 2 FROM t WHERE b=-3.5 LIMIT -$1", "SELECT ?, a - ? FROM t WHERE b=? LIMIT ?"),
        ("SELECT 'né', \"é😀\", 'ü' || größe, 'cut é", 'SELECT ?, "é😀", ? || größe, ?'),
        ("SELECT $é$ a $è$ ada $é$, b", "SELECT ?, b"),
        ("SELECT a /* cut /* ada */ bob", "SELECT a ?"),
        ("DO $body$ BEGIN PERFORM 'ada", "DO ?"),
        ("SELECT 'a\0ada', \0 b", "SELECT ?, b"),
        ("SELECT 'ada\udce9', b", "SELECT ?, b"),
        (r"SELECT a, E'\xff ada', b", "SELECT a, ?"),
        (r"SELECT a, E'ada \u12 bob', b", "SELECT a, ?"),
        ("SELECT 12ada, 'bob'", "SELECT ?"),
        ("SELECT U&'ada' UESCAPE '!', B'01', 0x1F, 1_000", "SELECT ? UESCAPE ?, ?, ?, ?"),
        ("SELECT interval $1; SELECT 'a'\n'da'", "SELECT interval ?; SELECT ?"),
        # With standard_conforming_strings off:
        (r"SELECT 'it\'s ada', 'bob\'s' FROM t", "SELECT ?"),
        (r"UPDATE t SET a = 'the dogs\' ada' WHERE b", "UPDATE t SET a = ?"),
        (r"SELECT 'O\'Ada", "SELECT ?"),
        (f"SELECT{' ' * 1000}1 WHERE a = 'dogs\\' and ada", "SELECT ? WHERE a = ?"),
        # And on:
        (r"SELECT 'C:\', a FROM t", "SELECT ?, a FROM t"),
        (r"SELECT a LIKE $1 ESCAPE '\' FROM t WHERE (b = 'cut", "SELECT a LIKE ? ESCAPE ? FROM t WHERE (b = ?"),
    ],
)
def test_a_statement_is_shown_without_its_values(sql, shown):
    assert masked_statement(sql) == shown


@pytest.mark.parametrize(
    ("sql", "kept"),
    [
        (r"ALTER ROLE u PASSWORD 'it\'s hunter2' LOGIN", "ALTER ROLE u PASSWORD '***'"),
        ("ALTER ROLE é PASSWORD /* new */ 'hunter2' LOGIN", "ALTER ROLE é PASSWORD /* new */ '***' LOGIN"),
        ("SELECT dblink('postgresql://u:hunt", "SELECT dblink('***'"),
        ("SELECT 1x; ALTER ROLE u PASSWORD 'hunter2'", "SELECT '***'"),
    ],
)
def test_a_password_goes_from_text_that_is_hard_to_scan(sql, kept):
    assert sql_without_passwords(sql) == kept


def test_offsets_count_characters():
    sql = "SELECT 'é😀', \"ü\" /* ß */ FROM t WHERE ж = $1 AND b = '$1"

    assert [token.text for token in all_tokens(sql)][1:5] == ["'é😀'", ",", '"ü"', "/* ß */"]
    assert replace_parameters(sql, {1: "7"}) == sql.replace("$1", "7", 1)
    assert relation_of('"é.x"."a""b".c') == '"é.x"."a""b"'


def test_a_huge_statement_is_masked_and_identified():
    def insert(rows):
        return "INSERT INTO t VALUES " + ", ".join(f"({row}, 'é')" for row in range(rows))

    assert masked_statement(insert(20_000)) == "INSERT INTO t VALUES " + ", ".join(["(?, ?)"] * 20_000)
    assert fingerprint(insert(20_000)) == fingerprint(insert(1))
    assert command_of("(" * 100_000) == ""


@pytest.mark.parametrize(
    ("sql", "command"),
    [
        ("/* update */ (select 1)", "SELECT"),
        ("BEGIN; SET LOCAL a = 'x;y'; delete from t; COMMIT", "DELETE"),
        ("BEGIN", "BEGIN"),
        ("end;", "COMMIT"),
        ("PREPARE p (int) AS UPDATE t SET a = $1", "UPDATE"),
        ("PREPARE TRANSACTION 'as'", "PREPARE"),
        ("DECLARE c CURSOR WITH HOLD FOR TABLE t", "SELECT"),
        ("WITH a AS (SELECT 1 FROM t FOR NO KEY UPDATE) SELECT 'insert into'", "SELECT"),
        ("WITH a AS (SELECT 1) UPDATE t SET b = 'cut", "UPDATE"),
        ("WITH a AS (DELETE FROM t RETURNING *) SELECT 1", "DELETE"),
        ("COPY t (a) FROM STDIN", "COPY FROM"),
        ("COPY t TO '/tmp/x'", "COPY TO"),
        ("COPY (SELECT a FROM t WHERE", "COPY TO"),
        ("autovacuum: VACUUM public.t", "AUTOVACUUM"),
        ("-- nothing", ""),
    ],
)
def test_a_statements_command(sql, command):
    assert command_of(sql) == command


def test_other_classes_of_statement():
    assert command_title("BEGIN; create unique index concurrently i ON t (a)") == "CREATE UNIQUE INDEX"
    assert command_title("REFRESH MATERIALIZED VIEW v") == "REFRESH MATERIALIZED VIEW"
    assert fills_from_query("INSERT INTO t SELECT * FROM s") and fills_from_query("REFRESH MATERIALIZED VIEW v")
    assert not fills_from_query("INSERT INTO t VALUES ('select a from b')")
    assert is_backup_statement("COPY public.t (a) TO stdout;") and is_backup_statement("SELECT pg_backup_start('x')")
    assert is_backup_statement("LOCK TABLE a, b IN ACCESS SHARE MODE")
    assert not is_backup_statement("SELECT 'pg_backup_start'") and not is_backup_statement("LOCK TABLE a")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('select "a" from T where b!= -1 -- x', "SELECT /* y */ a\nFROM t WHERE b <> $1;"),
        ("SELECT a IN (1, -2, NULL), ARRAY[1, 2]", "SELECT a IN ($1 /*, ... */), ARRAY[$2]"),
        ("SELECT (a, b) IN ((1::int, 2), (3::int, 4))", "SELECT (a, b) IN (($1::int, $2))"),
        ("INSERT INTO t VALUES (1, true), (2, DEFAULT) RETURNING a", "INSERT INTO t VALUES ($1, $2) RETURNING a"),
        ("SELECT extract(year FROM date '2020-01-01')", "SELECT extract($1 FROM date $2)"),
        ("PREPARE p (int) AS SELECT $1", "SELECT 5"),
        ("EXECUTE p(1)", "execute P ('x', 2)"),
        ("BEGIN; UPDATE t SET a = 1; COMMIT", "UPDATE t SET a = $1"),
        ("DO $$ BEGIN PERFORM f(1); END $$", "DO 'BEGIN PERFORM f(''x''); END'"),
    ],
)
def test_the_same_statement(one, other):
    assert fingerprint(one) == fingerprint(other)
    assert not is_query_id(fingerprint(one))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("SELECT a FROM t1", "SELECT a FROM t2"),
        ('SELECT "A"', "SELECT a"),
        ("SELECT f(1)", "SELECT f(1, 2)"),
        ("SELECT a - 1", "SELECT a + 1"),
        ("SELECT a IS NULL", "SELECT a IS TRUE"),
        ("EXECUTE p(1)", "EXECUTE q(1)"),
        ("DO $$ BEGIN PERFORM f(); END $$", "DO $$ BEGIN PERFORM g(); END $$"),
    ],
)
def test_different_statements(one, other):
    assert fingerprint(one) != fingerprint(other)


@pytest.mark.parametrize(
    ("sql", "relations", "writes", "assigned"),
    [
        ('SELECT (SELECT 1 FROM a) FROM S."B" AS x, c FOR UPDATE OF x', "a s.B c", False, ""),
        ("WITH w AS (SELECT * FROM a) UPDATE b SET (x, y) = (1, 2), z[1] = interval $1 FROM w", "b a", True, "x y z"),
        ("COPY a FROM STDIN", "a", True, ""),
        ("COPY a TO STDOUT", "a", False, ""),
        ("DROP TABLE IF EXISTS s.a", "s.a", False, ""),
        ("INSERT INTO s.a (x, y", "s.a", True, ""),
        ("WITH w AS (SELECT 1 FROM a) UPDATE ONLY b SET x = f(y, z), v = 'cut", "b a", True, "v x"),
        ("SELECT * FROM a JOIN b ON (a.x = 'from c", "a b", False, ""),
    ],
)
def test_what_a_statement_names(sql, relations, writes, assigned):
    outline = outline_of(sql)

    assert " ".join(".".join(filter(None, (one.schema, one.name))) for one in outline.relations) == relations
    assert (outline.writes, sorted(outline.assigned)) == (writes, assigned.split())


def test_an_index_definition_is_read_whatever_its_names_hold():
    head, body = 'CREATE UNIQUE INDEX "a ON ONLY b USING c" ON ONLY s.t ', "USING btree (a) WHERE (b = ' ON ONLY ')"

    assert index_body(head + body) == body
    assert built_on_partitions(head + body) == f'CREATE UNIQUE INDEX "a ON ONLY b USING c" ON s.t {body}'
    assert built_concurrently(head + body).startswith('CREATE UNIQUE INDEX CONCURRENTLY "a ON')


def test_importing_the_module_does_not_load_the_parser():
    code = "import sys, monitor.sql.identity, monitor.sql.redaction; sys.exit('postgast' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
