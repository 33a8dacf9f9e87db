"""Each rule's fixtures, in rewrites/RULE.sql: a statement, and then what it becomes, if anything.

Each rewrite is also run, and must give the original's result unless its comment says "differs".
"""

from collections import Counter
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path

import pytest

from monitor.db.reader import Reader
from monitor.errors import CannotSee
from monitor.sql.tokens import replace_parameters, words_of
from profiler.rewrites.layout import laid_out
from profiler.rewrites.parameters import normalised
from profiler.rewrites.statement import Statement
from tests.harness import Database

FIXTURES = Path(__file__).with_name("rewrites")
SCHEMA = """
    CREATE TABLE shops (id int PRIMARY KEY, name text NOT NULL, region int, owner text);
    INSERT INTO shops SELECT n, 'shop ' || n % 9, nullif(n % 4, 0), 'o' || n % 3 FROM generate_series(1, 30) n;
    CREATE TABLE sales (id bigint PRIMARY KEY, shop int NOT NULL, amount int, at timestamptz NOT NULL, token uuid);
    INSERT INTO sales SELECT n, 1 + n % 20, nullif(n % 13, 0), '2024-01-01'::timestamptz + n / 2 * interval '9 h',
        md5(n::text)::uuid FROM generate_series(1, 2400) n;
    CREATE INDEX ON sales (at); CREATE INDEX ON sales (shop);
    CREATE TABLE visits (shop int, minutes int, code char(4));
    INSERT INTO visits SELECT nullif(n % 25, 0), n % 7, 'c' || n % 5 FROM generate_series(1, 200) n;
    CREATE TABLE "Größe" ("Id" int, "order" int NOT NULL, "from" date, PRIMARY KEY ("Id", "order"))
        PARTITION BY HASH ("Id");
    CREATE TABLE part_0 PARTITION OF "Größe" FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE part_1 PARTITION OF "Größe" FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO "Größe" SELECT n / 2, n % 2, date '2024-01-01' + n FROM generate_series(1, 1200) n;
    CREATE INDEX ON "Größe" ("from");
    CREATE VIEW open_shops AS SELECT * FROM shops WHERE region > 1"""
CAST_COLUMNS = [("sales", "id"), ("sales", "token"), ("sales", "at"), ("visits", "code"), ("shops", "owner")]
DIFFER_BY_DESIGN = ("batch_lookups", "delete_in_batches")


@pytest.fixture(scope="module")
def connection(cluster):
    with Database(cluster, "rewrites") as db, closing(cluster.connect(db.name, "app")) as connection:
        connection.execute(f"SET timezone = 'Europe/Berlin'; {SCHEMA}")
        yield connection


def cases():
    for file in sorted(FIXTURES.glob("*.sql")):
        for case in file.read_text().split("\n\n"):
            comment, _, rest = case.partition("\n")
            original, *expected = rest.strip().removesuffix(";").split(";\n")
            yield pytest.param(file.stem, comment, original, expected, id=f"{file.stem}: {comment[3:]}")


def rewritten(connection, rule, text):
    cast = [
        (connection.execute(f"SELECT '{table}'::regclass::oid").fetchone()[0], name) for table, name in CAST_COLUMNS
    ]
    with connection.transaction():
        statement = Statement(Reader(connection), text, "public", cast)
    return statement.literals, list(getattr(import_module(f"profiler.rewrites.rules.{rule}"), rule)(statement))


def result(connection, sql):
    with connection.transaction(force_rollback=True):
        cursor = connection.execute(sql, prepare=False)
        return [column.name for column in cursor.description or ()], cursor.fetchall()


@pytest.mark.parametrize(("rule", "comment", "original", "expected"), list(cases()))
def test_a_rule_gives_the_expected_text_and_the_same_result(connection, rule, comment, original, expected):
    literals, rewrites = rewritten(connection, rule, original)

    assert ["\n".join(laid_out(rewrite.sql)) for rewrite in rewrites] == expected
    for rewrite in rewrites if rule not in DIFFER_BY_DESIGN else ():
        assert words_of("\n".join(laid_out(rewrite.sql))) == words_of(rewrite.sql)
        names, rows = result(connection, original)
        new_names, new_rows = result(connection, replace_parameters(rewrite.trial_sql or rewrite.sql, literals))
        arranged = list if original.rpartition("ORDER BY")[0] else Counter
        is_same = arranged(rows) == arranged(row[: len(names)] for row in new_rows)
        assert rows
        assert new_names[: len(names)] == names
        assert len(new_names) == len(names) or "also returns" in rewrite.difference
        assert is_same if "differs" not in comment else not is_same and rewrite.difference


def test_every_rule_has_fixtures():
    rules = Path(import_module("profiler.rewrites.rules").__file__).parent.glob("[a-z]*.py")
    assert {file.stem for file in rules} == {file.stem for file in FIXTURES.glob("*.sql")}


@pytest.mark.parametrize("order", ["at", "at DESC", "shop DESC, at", "shop, at DESC"])
def test_keyset_pages_have_every_row_once_despite_ties(connection, order):
    literals, (rewrite,) = rewritten(
        connection, "paginate_by_key", f"SELECT shop, at FROM sales ORDER BY {order} LIMIT 333 OFFSET 1000"
    )
    whole = f"SELECT shop, at, id FROM sales ORDER BY {order}, id {'DESC' * order.endswith('DESC')}"
    _, rows = result(connection, whole)
    seen = page = rows[:333]
    while page:
        values = {number: f"'{value}'" for number, value in enumerate(page[-1][0 if "shop" in order else 1 :], 3)}
        _, page = result(connection, replace_parameters(rewrite.sql, literals | values))
        seen = seen + page
    assert seen == rows


@pytest.mark.parametrize(
    ("each", "key_at"),
    [
        ("SELECT name FROM shops WHERE id = {} LIMIT 1", -1),
        ("SELECT count(*), max(amount) FROM sales WHERE shop = {} AND amount > 2", -1),
        ("SELECT id FROM sales WHERE shop = {} ORDER BY id DESC LIMIT 2", 0),
    ],
)
def test_one_query_for_a_list_gives_the_rows_of_the_loop(connection, each, key_at):
    literals, (rewrite,) = rewritten(connection, "batch_lookups", each.format(0))
    looped = [
        (key, *row) if key_at == 0 else (*row, key) for key in (3, 5) for row in result(connection, each.format(key))[1]
    ]

    _, rows = result(connection, replace_parameters(rewrite.sql, literals | dict.fromkeys(rewrite.lists, "'{3,5}'")))

    assert sorted(rows) == sorted(looped)


@pytest.mark.parametrize(
    "delete",
    [
        "DELETE FROM visits WHERE minutes > 2 OR shop = 1",
        'DELETE FROM "Größe" g USING shops s WHERE s.id = g."Id" AND s.region = 1',
        "DELETE FROM sales WHERE amount < 3",
    ],
)
def test_batches_delete_the_same_rows(connection, monkeypatch, delete):
    monkeypatch.setattr("profiler.rewrites.rules.delete_in_batches.BATCH_ROWS", 9)
    literals, (rewrite,) = rewritten(connection, "delete_in_batches", delete)
    _, rows = result(connection, f"{delete} RETURNING *")
    batches = []
    with connection.transaction(force_rollback=True):
        while batch := connection.execute(f"{replace_parameters(rewrite.sql, literals)} RETURNING *").fetchall():
            batches.append(batch)

    assert Counter(row for batch in batches for row in batch) == Counter(rows)
    assert max(map(len, batches)) == 9 < len(rows)


def test_literals_become_parameters_in_their_order():
    text = """SELECT extract(year FROM at), 1.5::numeric(4, 1), -2, E'é\\'', true FROM sales /* secret */
        WHERE amount = $1 AND at > now() - interval '1 day' AND token IS NOT NULL GROUP BY 1 ORDER BY 2 LIMIT 3"""

    sql, literals = normalised(text)

    assert " ".join(sql.split()) == (
        "SELECT extract(year FROM at), $3::numeric(4, 1), $4, $5, $6 FROM sales "
        "WHERE amount = $1 AND at > now() - ($7::interval) AND token IS NOT NULL GROUP BY 1 ORDER BY 2 LIMIT $8"
    )
    assert literals == {3: "1.5", 4: "-2", 5: "E'é\\''", 6: "true", 7: "'1 day'", 8: "3"}


UNUSUAL = [
    "TABLE shops",
    "VALUES (1), (-2)",
    "SELECT",
    "SELECT FROM shops WHERE id = 1",
    "SELECT ALL id AS end, name limit_, s.* FROM ONLY shops s",
    "(SELECT id FROM shops WHERE id NOT IN (SELECT shop FROM sales)) UNION SELECT 1 ORDER BY 1 LIMIT 2 OFFSET 1000",
    "SELECT DISTINCT ON (region) s.id FROM shops s JOIN sales a ON a.shop = s.id OR amount = 1 ORDER BY region, s.id",
    "SELECT DISTINCT s.id FROM (shops s JOIN sales a ON a.shop = s.id) JOIN visits v USING (shop) WHERE minutes = 1",
    "SELECT DISTINCT s.id FROM shops s JOIN sales a JOIN visits v ON v.shop = a.shop ON a.shop = s.id AND a.id < 9",
    "SELECT count(*) FROM shops NATURAL FULL JOIN visits, LATERAL (SELECT minutes) m WHERE id = 1 OR m.minutes = 2",
    "SELECT * FROM ROWS FROM (generate_series(1, 2)) WITH ORDINALITY g (n), current_date WHERE n NOT IN (VALUES (1))",
    "SELECT to_json(s) FROM shops s TABLESAMPLE system (100), visits WHERE region IS DISTINCT FROM shop OR id = 1",
    "SELECT to_json(s) FROM public.shops s, visits WHERE (shop = 1 OR s.id = 1) AND left(name, 1) = 's' ORDER BY 1 + id"
    " * 1000 + coalesce(shop, 0), minutes, code",
    "SELECT id FROM sales WHERE at BETWEEN SYMMETRIC now() AND '2024-02-01' AND (id, 1) = (id, 1) ORDER BY 1 USING >",
    "SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY amount), max(s.id) FROM sales, shops s WHERE shop = s.id",
    "SELECT region, grouping(region) FROM shops s JOIN sales ON shop = s.id GROUP BY ROLLUP (region) HAVING true",
    "SELECT (SELECT count(*) OVER () FROM sales WHERE shop = s.id LIMIT 1) > 0, ARRAY(SELECT 1)::int[] FROM shops s",
    "SELECT id FROM shops s WHERE NOT id NOT IN (SELECT shop FROM visits) OR (SELECT s.id) IS NULL GROUP BY id",
    "INSERT INTO shops SELECT id + 99, name FROM shops WHERE id NOT IN (SELECT shop FROM sales) ON CONFLICT (id) "
    "DO UPDATE SET name = 'x' RETURNING id",
    "WITH gone AS (DELETE FROM visits WHERE shop NOT IN (SELECT id FROM shops) RETURNING *) SELECT * FROM gone",
    "UPDATE sales a SET amount = (SELECT count(*) FROM visits WHERE shop = a.shop) FROM shops s "
    "WHERE s.id = a.shop AND date(at) = '2024-02-01' RETURNING a.id, amount",
    "SELECT id FROM shops WHERE id NOT IN (SELECT shop FROM sales) FOR NO KEY UPDATE OF shops SKIP LOCKED",
    "SELECT 1::float(8), - -1, N'a', x'1f', interval '1' day, CASE id WHEN 1 THEN 2 END FROM shops WHERE id = -(1)",
]


@pytest.mark.parametrize("original", UNUSUAL)
def test_unusual_sql_is_left_alone_or_keeps_its_result(connection, original):
    _, rows = result(connection, original)
    for rule in (file.stem for file in FIXTURES.glob("*.sql")):
        with suppress(CannotSee):
            literals, rewrites = rewritten(connection, rule, original)
            for rewrite in (one for one in rewrites if one.is_comparable and "NULL" not in one.difference):
                _, new_rows = result(connection, replace_parameters(rewrite.sql, literals))
                assert sorted(map(str, new_rows)) == sorted(map(str, rows)), rewrite.sql
