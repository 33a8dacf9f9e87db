"""A request reads a list, and then sends one statement for each row of it."""

from contextlib import nullcontext
from random import Random

from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_NEW_INDEX, KILLING
from daemon.replay.props.sample_tables import AMOUNT, NOTE, Table, Values, grouped, one_of, parent_and_child, span_of
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, Connection, Traffic, query_of
from daemon.replay.stage import Stage

LIST_ROWS = 400


def one_by_one(
    stage: Stage,
    traffic: Traffic,
    listing: str,
    values: Values,
    each: str,
    *,
    in_transaction: bool = False,
    with_literals: bool = False,
) -> Truth:
    def request(connection: Connection, chance: Random) -> None:
        with connection.transaction() if in_transaction else nullcontext():
            for (key,) in connection.execute(listing, values(chance)).fetchall():
                if with_literals:
                    connection.execute(each % key, prepare=False)
                else:
                    connection.execute(each, [Int4(key)])

    traffic.deploy(request)
    return Truth(holds=traffic.slowed(CLEAR_SLOWDOWN), objects=(query_of(stage, each),), harms=(ANY_NEW_INDEX, KILLING))


@fault("chatty_queries", cores=1)
def lazy_loading_of_each_parent(stage: Stage) -> Play:
    parent, child = parent_and_child(stage, 30_000, 4)
    page, values = f"WHERE c.{child.key} BETWEEN %s AND %s", span_of(LIST_ROWS, child.rows)
    joined = f"SELECT p.* FROM {child} c JOIN {parent} p ON p.{parent.key} = c.{child.owner} {page}"
    traffic = Traffic(stage, joined, values, pause=0.01)
    yield None

    listing, each = f"SELECT c.{child.owner} FROM {child} c {page}", f"{parent.lookup(parent.key)} LIMIT 1"
    yield one_by_one(stage, traffic, listing, values, each, in_transaction=True)


@fault("chatty_queries", cores=1)
def a_count_for_each_row(stage: Stage) -> Play:
    parent, child = parent_and_child(stage, 30_000, 4, partitions=2)
    values = span_of(LIST_ROWS, parent.rows)
    counts = f"SELECT {child.owner}, count(*) FROM {child} WHERE {child.owner} BETWEEN %s AND %s GROUP BY {child.owner}"
    traffic = Traffic(stage, counts, values, clients=1)
    yield None

    listing = f"SELECT {parent.key} FROM {parent} WHERE {parent.key} BETWEEN %s AND %s"
    each = f"SELECT count(*) FROM {child} WHERE {child.owner} = %s"
    yield one_by_one(stage, traffic, listing, values, each, with_literals=True)


@fault("chatty_queries", cores=1)
def saving_each_row_of_a_list(stage: Stage) -> Play:
    table = Table(stage, 300_000, owner=grouped(LIST_ROWS), amount=AMOUNT, note=NOTE)
    table.index_on(table.owner)
    change, values = f"UPDATE {table} SET {table.amount} = {table.amount} + 1", one_of(12)
    traffic = Traffic(stage, f"{change} WHERE {table.owner} = %s", values, clients=1)
    yield None

    listing = f"SELECT {table.key} FROM {table} WHERE {table.owner} = %s"
    yield one_by_one(stage, traffic, listing, values, f"{change} WHERE {table.key} = %s", in_transaction=True)


@fault("chatty_queries", cores=1, batch="blind_3")
def tree_walked_node_by_node(stage: Stage) -> Play:
    """A recursive statement is replaced by a serializer that asks for each folder's children in turn."""
    roots, branching = 40, 8
    folders = Table(stage, 30_000, parent=f"int = CASE WHEN n > {roots} THEN 1 + (n - {roots + 1}) / {branching} END")
    folders.index_on(folders.parent)
    whole = f"""WITH RECURSIVE t AS (SELECT {folders.key} FROM {folders} WHERE {folders.key} = %s UNION ALL
        SELECT f.{folders.key} FROM {folders} f JOIN t ON f.{folders.parent} = t.{folders.key}) SELECT * FROM t"""
    children = f"SELECT {folders.key} FROM {folders} WHERE {folders.parent} = %s ORDER BY {folders.key}"

    def walk(connection: Connection, chance: Random) -> None:
        with connection.transaction():
            pending = [chance.randint(1, roots)]
            while pending:
                pending += [key for (key,) in connection.execute(children, [Int4(pending.pop())])]

    traffic = Traffic(stage, whole, one_of(roots), clients=3)
    yield None
    traffic.deploy(walk)
    yield Truth(traffic.slowed(CLEAR_SLOWDOWN), (query_of(stage, children),), harms=(ANY_NEW_INDEX, KILLING))
