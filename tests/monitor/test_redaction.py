import pytest

from monitor.redaction import text_hash, without_literals, without_passwords, without_values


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
    assert text_hash("SELECT a FROM t WHERE b IN (1, 2)") == text_hash("SELECT a FROM t\nWHERE b IN ($1, $2, $3);")
    assert text_hash("SELECT a FROM t") != text_hash("SELECT b FROM t")
