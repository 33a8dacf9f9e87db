"""What a real server says of a value, and what is left of that."""

import re

import psycopg
import pytest

from monitor.sql.redaction import without_values
from tests.monitor.sql.message_catalog import PLACEHOLDER, installed_messages

VALUES = re.compile("ada|lovelace|918273|1815|0x", re.IGNORECASE)
SCHEMA = """
    CREATE TYPE mood AS ENUM ('calm');
    CREATE SEQUENCE tickets MAXVALUE 10;
    CREATE TABLE "Order Lines" (id int PRIMARY KEY, code varchar(3) NOT NULL);
    CREATE TABLE hidden ();
    REVOKE ALL ON hidden FROM app;
"""
ERRORS = {
    "SELECT 'Ada Lovelace'::int": "invalid input syntax for type integer: ?",
    "SELECT 'Ada \"of\" table Lovelace'::uuid": "invalid input syntax for type uuid: ?",
    "SELECT 'Lovelace'::mood": "invalid input value for enum mood: ?",
    "SELECT '918273'::smallint": "value ? is out of range for type smallint",
    "SELECT '918273e999'::float8": "? is out of range for type double precision",
    "SELECT make_date(1815, 13, 10)": "date field value out of range: ?",
    "SELECT to_date('Lovelace', 'YYYY')": "invalid value ?",
    "SELECT now() AT TIME ZONE 'Ada/Lovelace'": "time zone ? not recognized",
    "SELECT date_part('Lovelace', now())": "unit ? not recognized for type timestamp with time zone",
    "SELECT setval('tickets', 918273)": 'setval: value ? is out of bounds for sequence "tickets" (?)',
    "SELECT percentile_cont(918273) WITHIN GROUP (ORDER BY 1)": "percentile value ? is not between ? and ?",
    "SELECT get_byte('a', 918273)": "index ? out of valid range, ?",
    "SELECT chr(918273 * 10)": "requested character too large for encoding: ?",
    "SELECT convert_to('Łada', 'LATIN1')": "character with byte sequence ? in encoding",
    "SELECT jsonb_path_query('{}', 'strict $.Lovelace')": "JSON object does not contain key ?",
    "SELECT normalize(a, NFC), pg_catalog.normalize(a, 'Lovelace') FROM (VALUES ('a')) AS v (a)": "invalid norm",
    "SELECT has_table_privilege('hidden', 'Lovelace')": "unrecognized privilege type: ?",
    "SELECT 'ada@example.org'::regclass": "schema ? does not exist",
    'SELECT "Ada Lovelace"': "column ? does not exist",
    "COMMIT PREPARED 'order-918273'": "prepared transaction with identifier ? does not exist",
    "SET work_mem = 'Lovelace'": 'invalid value for parameter "work_mem": ?',
    "SET extra_float_digits = 918273": '? is outside the valid range for parameter "extra_float_digits"',
    "SELECT 'Lovelace statement: x'::int": "invalid input syntax for type integer: ?",
    "DO $$BEGIN RAISE 'Ada Lovelace owes 918273' USING ERRCODE = '23514'; END$$": "?",
    "SELECT 1 FROM 'Lovelace": "unterminated quoted string at or near ?",
    "TABLE hidden": "permission denied for table hidden",
    "TABLE shop.orders": 'relation "shop.orders" does not exist',
    "SELECT o.total FROM pg_class AS o": "column o.total does not exist",
    "SELECT tally(1, 'a'::text)": "function tally(integer, text) does not exist",
    "SELECT 'calm'::mood = 1": "operator does not exist: mood = integer",
    "INSERT INTO \"Order Lines\" VALUES (1, 'Lovelace')": "value too long for type character varying(3)",
    'INSERT INTO "Order Lines" VALUES (918273)': 'null value in column "code" of relation "Order Lines" violates not-',
    "INSERT INTO \"Order Lines\" VALUES (918273, 'ada'), (918273, 'ada')": "duplicate key value violates unique con",
}


def test_a_real_servers_errors_lose_their_values_and_keep_their_names(db):
    session, wrong = db.session(SCHEMA), {}

    for statement, start in ERRORS.items():
        with pytest.raises(psycopg.Error) as error:
            session.execute(statement)
        shown, detail = (
            without_values(text or "") for text in (error.value.diag.message_primary, error.value.diag.message_detail)
        )
        if not shown.startswith(start) or VALUES.search(shown + detail):
            wrong[statement] = shown, detail

    assert wrong == {}


@pytest.mark.parametrize(
    "message",
    [
        'could not extend file "base/5/16384": No space left on device',
        "server process (PID 812) was terminated by signal 9: Killed",
        "archive command failed with exit code 127",
        'password authentication failed for user "app"',
        "canceling statement due to statement timeout",
        "remaining connection slots are reserved for non-replication superuser connections",
        "requested WAL segment 000000010000000000000003 has already been removed",
        "pg_stat_statements must be loaded via shared_preload_libraries",
        "temporary file size exceeds temp_file_limit (1024kB)",
    ],
)
def test_a_message_with_no_value_stays_whole(message):
    assert without_values(message) == message


def test_a_logged_plan_and_a_value_that_was_cut_off_go():
    assert without_values('duration: 9 ms  plan:\n{"Filter": "(name = \'Ada\')"}') == "duration: 9 ms  plan: ?"
    assert without_values('malformed array literal: "{"Ada", table Lovelace') == "malformed array literal: ?, table ?"


def test_in_the_whole_catalog_no_placeholder_keeps_a_mail_address_or_a_date():
    if not (messages := installed_messages()):
        pytest.skip("install PostgreSQL with its translations")

    for value in ("ada@example.org", "1815-12-10"):
        kept = {shown for one in messages if value in (shown := without_values(PLACEHOLDER.sub(value, one)))}

        assert [
            one
            for one in kept
            if not re.search(rf'[a-z] "[^"]*{value}|^(execute|parse|bind|duration|statement|operator)', one)
        ] == []
