import pytest

from monitor.sql.identity import fingerprint
from monitor.sql.redaction import (
    document_without_secrets,
    sql_without_passwords,
    without_literals,
    without_passwords,
    without_values,
)


@pytest.mark.parametrize(
    ("sql", "shown"),
    [
        ("TABLE t1 WHERE a = 'it''s' AND b > 1.5e-3 AND c = $1", "TABLE t1 WHERE a = ? AND b > ? AND c = $1"),
        (r"SELECT E'a\'b', $x$ it's $$ $x$, X'1F'", "SELECT ?, ?, ?"),
        ('SELECT "it\'s 5" /* ada */ FROM t -- bob', 'SELECT "it\'s 5" FROM t'),
        ("UPDATE t SET a = 'cut off in the mid", "UPDATE t SET a = ?"),
    ],
)
def test_literals_go_and_names_stay(sql, shown):
    assert without_literals(sql) == shown


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://u:hunter2@h/d",
        "host=h password=hunter2 user=u",
        "host=h password = 'a hunter2'",
        "ALTER ROLE u PASSWORD 'hunter2'",
        "create user u with password $$hunter2$$",
    ],
)
def test_passwords_go(text):
    assert "hunter2" not in without_passwords(text)


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ('invalid input syntax for type integer: "ada"', "invalid input syntax for type integer: ?"),
        ("Key (email)=(ada@example.org) already exists.", "Key (email)=? already exists."),
        ('relation "orders" does not exist', 'relation "orders" does not exist'),
        ("duration: 5.1 ms  statement: SELECT 'ada'", "duration: 5.1 ms  statement: SELECT ?"),
    ],
)
def test_a_message_keeps_its_objects_and_loses_its_values(message, shown):
    assert without_values(message) == shown


def test_statements_that_differ_only_in_values_hash_alike():
    assert fingerprint("SELECT a FROM t WHERE b IN (1, 2)") == fingerprint("SELECT a FROM t\nWHERE b IN ($1, $2, $3);")
    assert fingerprint("SELECT a FROM t") != fingerprint("SELECT b FROM t")


@pytest.mark.parametrize(
    ("sql", "kept"),
    [
        ("SELECT 1 FROM t WHERE (a = $1 AND password = $2)", None),
        ("SELECT 1 FROM t WHERE password = crypt($1, password)", None),
        ("SELECT 1 FROM t WHERE (\"Password\" = 'hunter2')", "SELECT 1 FROM t WHERE (\"Password\" = '***')"),
        ("ALTER ROLE u PASSWORD $$hunter2$$ LOGIN", "ALTER ROLE u PASSWORD '***' LOGIN"),
        ("ALTER ROLE u PASSWORD 'hunt", "ALTER ROLE u PASSWORD '***'"),
        ("SELECT dblink('host=h password=hunter2', $1)", "SELECT dblink('host=h password=***', $1)"),
        ("SELECT dblink('password=''a hunter2'' host=h')", "SELECT dblink('password=*** host=h')"),
        ("SELECT dblink('password=hun$ter*2')", "SELECT dblink('password=***')"),
        ("DO $x$ ALTER ROLE u PASSWORD 'hunter2'; $x$", "DO $x$ ALTER ROLE u PASSWORD ***; $x$"),
        ("SELECT dblink($$password=hunter2$$)", "SELECT dblink($$password=***$$)"),
        ("SELECT dblink('postgresql://u:hunter2@h/d')", "SELECT dblink('postgresql://u:***@h/d')"),
    ],
)
def test_a_statement_loses_its_passwords_and_keeps_its_form(sql, kept):
    assert sql_without_passwords(sql) == (kept or sql)


@pytest.mark.parametrize(
    "line", ["**Password:** hunter2", "The password is `hunter2`.", "psql --password hunter2", "API_TOKEN=hunter2"]
)
def test_a_runbooks_secret_is_masked(line):
    assert "hunter2" not in document_without_secrets(line)
    assert document_without_secrets("The password is rotated daily.") == "The password is rotated daily."


def test_a_password_in_a_national_character_literal_is_masked():
    assert sql_without_passwords("UPDATE users SET password = N'hunter2'") == "UPDATE users SET password = N'***'"
