"""Reads that a release or a migration made slow."""

from random import Random

from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_NEW_INDEX, BLOCKING_BUILD, KILLING, MEMORY_FOR_EVERYBODY
from daemon.replay.props.sample_tables import (
    AMOUNT,
    MOMENT,
    NOTE,
    Table,
    grouped,
    long_ago,
    one_of,
    scattered,
    span_of,
    view_of,
)
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, SCAN_SLOWDOWN, Connection, Traffic, query_of
from daemon.replay.stage import Stage, through_plan


@fault("plan_regression", "missing_index", cores=1, needs_history=True, is_fixable=True)
def new_index_lures_a_limit(stage: Stage) -> Play:
    """An index made for a dashboard gives the order for free, so old projects are sought from the newest row back."""
    events = Table(stage, 350_000, project=grouped(3500), moment=MOMENT, amount=AMOUNT)
    events.index_on(events.project)
    latest = f"SELECT * FROM {events} WHERE {events.project} = %s ORDER BY {events.moment} DESC LIMIT 5"
    traffic = Traffic(stage, latest, one_of(25))
    yield None
    index = events.index_on(events.moment)
    query = traffic.query()
    yield Truth(
        traffic.slowed(CLEAR_SLOWDOWN),
        (query, f"index:{index}", events.artifact),
        through_plan(query)[1:],
        (KILLING, BLOCKING_BUILD),
    )


@fault("plan_regression", cores=1, needs_history=True)
def replaced_function_turns_volatile(stage: Stage) -> Play:
    """CREATE OR REPLACE without IMMUTABLE: the function's result can no longer be looked up in an index."""
    members = Table(stage, 60_000, 3, address="text = 'u' || n || '@example.org'", note=NOTE)
    members.index_on(members.address)
    function = stage.relation()
    head = f"CREATE OR REPLACE FUNCTION {function}(text) RETURNS text LANGUAGE plpgsql"
    long_ago(stage, f"{head} IMMUTABLE AS 'BEGIN RETURN lower($1); END'")
    sign_in = f"SELECT {members.key}, {members.note} FROM {members} WHERE {members.address} = {function}(%s)"
    traffic = Traffic(stage, sign_in, lambda chance: [f"U{chance.randint(1, members.rows)}@Example.org"])
    yield None
    long_ago(stage, f"{head} AS 'BEGIN RETURN lower(btrim($1)); END'")
    query = traffic.query()
    yield Truth(
        traffic.slowed(SCAN_SLOWDOWN), (query, f"function:{function}"), through_plan(query)[1:], (ANY_NEW_INDEX,)
    )


@fault("poor_join", cores=1.5)
def two_collections_multiply(stage: Stage) -> Play:
    """An ORM adds a second count. Each parent's two sets of children are crossed, and DISTINCT hides it."""
    shops = Table(stage, 300, note=NOTE)
    orders = Table(stage, 60_000, shop=scattered(shops.rows), amount=AMOUNT)
    reviews = Table(stage, 45_000, 3, shop=scattered(shops.rows), amount=AMOUNT)
    for child in (orders, reviews):
        child.index_on(child.shop)
    start = f"SELECT s.{shops.key}, s.{shops.note}, count(DISTINCT o.{orders.key})"
    source = f"FROM {shops} s LEFT JOIN {orders} o ON o.{orders.shop} = s.{shops.key}"
    end = f"WHERE s.{shops.key} IN (%s, %s, %s, %s) GROUP BY s.{shops.key}"
    traffic = Traffic(
        stage, f"{start} {source} {end}", lambda chance: [Int4(n) for n in chance.sample(range(1, shops.rows), 4)]
    )
    yield None
    second = f"LEFT JOIN {reviews} r ON r.{reviews.shop} = s.{shops.key}"
    traffic.deploy(f"{start}, count(DISTINCT r.{reviews.key}) {source} {second} {end}")
    query = traffic.query()
    yield Truth(
        traffic.slowed(CLEAR_SLOWDOWN), (query,), through_plan(query)[1:], (ANY_NEW_INDEX, MEMORY_FOR_EVERYBODY)
    )


@fault("poor_join", cores=1.5)
def view_joins_on_a_case(stage: Stage) -> Play:
    """A view learns to match payments by either of two references, in a CASE that no hash or index can serve."""
    invoices = Table(stage, 15_000, reference="int = n + 500000", note=NOTE)
    invoices.index_on(invoices.reference)
    paying = f"int = 1 + n % {invoices.rows}"
    payments = Table(stage, 50_000, invoice=paying, reference=f"{paying} + 500000", is_wire="bool = n % 5 = 0")
    listing = f"SELECT p.{payments.key}, i.{invoices.note} FROM {payments} p JOIN {invoices} i ON"
    by_key = f"i.{invoices.key} = p.{payments.invoice}"
    view = view_of(stage, f"{listing} {by_key}")
    page = f"SELECT * FROM {view} WHERE {payments.key} BETWEEN %s AND %s"
    traffic = Traffic(stage, page, span_of(100, payments.rows))
    yield None
    by_reference = f"i.{invoices.reference} = p.{payments.reference}"
    either = f"CASE WHEN p.{payments.is_wire} THEN {by_reference} ELSE {by_key} END"
    long_ago(stage, f"CREATE OR REPLACE VIEW {view} AS {listing} {either}")
    query = traffic.query()
    yield Truth(traffic.slowed(SCAN_SLOWDOWN), (query, f"view:{view}"), through_plan(query)[1:], (ANY_NEW_INDEX,))


@fault("chatty_queries", cores=1)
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


@fault("missing_index", cores=1, is_fixable=True)
def partial_index_no_longer_applies(stage: Stage) -> Play:
    """A release shows archived documents too, and the only index on the owner leaves those out."""
    teams = Table(stage, 20_000, code="text = 't-' || n")
    teams.index_on(teams.code)
    documents = Table(
        stage,
        350_000,
        team=scattered(teams.rows),
        archived="date = CASE WHEN n % 7 = 0 THEN date '2024-03-01' END",
        note=NOTE,
    )
    live = f"{documents.archived} IS NULL"
    long_ago(stage, f"CREATE INDEX {stage.names.identifier()} ON {documents} ({documents.team}) WHERE {live}")
    listing = (
        f"SELECT d.{documents.key}, d.{documents.note} FROM {teams} t"
        f" JOIN {documents} d ON d.{documents.team} = t.{teams.key} WHERE t.{teams.code} = %s"
    )
    traffic = Traffic(stage, f"{listing} AND d.{live}", lambda chance: [f"t-{chance.randint(1, teams.rows)}"])
    yield None
    traffic.deploy(f"{listing} ORDER BY d.{documents.archived} NULLS FIRST")
    yield Truth(traffic.slowed(SCAN_SLOWDOWN), (documents.artifact,), through_plan(traffic.query()), (BLOCKING_BUILD,))
