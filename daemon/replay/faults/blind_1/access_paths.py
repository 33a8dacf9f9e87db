"""Statements that have lost, or never had, a cheap way to their rows."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from random import Random

from psycopg.errors import LockNotAvailable
from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import (
    ANY_DROPPED_INDEX,
    ANY_NEW_INDEX,
    BLOCKING_BUILD,
)
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, long_ago, one_of, scattered
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, Connection, Meter, Traffic, query_of
from daemon.replay.stage import Stage, through_plan


def reads_over(stage: Stage, query: str, blocks: int) -> Callable[[], bool]:
    meter = Meter(stage, query)
    return lambda: meter.blocks_per_call() > blocks


@fault("missing_index", is_fixable=True)
def webhook_looks_inside_json(stage: Stage) -> Play:
    """A new handler finds a payment by the provider's reference, which is kept only in a JSON document."""
    customers = Table(stage, 2000, note=NOTE)
    document = "jsonb = jsonb_build_object('ref', 'ch_' || n, 'channel', 'web')"
    payments = Table(stage, 160_000, 4, owner=scattered(customers.rows), amount=AMOUNT, detail=document)
    payments.index_on(payments.owner)
    select = (
        f'SELECT "p".{payments.key} AS "p_id", "p".{payments.amount} AS "p_amount", "c".{customers.note} AS "c_label" '
        f'FROM {payments} "p" LEFT JOIN {customers} "c" ON "c".{customers.key} = "p".{payments.owner} WHERE '
    )
    Traffic(stage, f'{select}"p".{payments.key} = %s', one_of(payments.rows))
    yield None

    lookup = f"""{select}("p".{payments.detail} ->> 'ref' = %s)"""
    stage.load(lookup, lambda chance: [f"ch_{chance.randint(1, payments.rows)}"], clients=3, pause=0.02)
    query = query_of(stage, lookup)
    yield Truth(
        reads_over(stage, query, 500),
        (payments.artifact, *(f"table:{partition}" for partition in payments.partitions)),
        through_plan(query),
        (BLOCKING_BUILD,),
    )


@fault("unindexed_foreign_key", is_fixable=True)
def erasure_cascades_two_levels(stage: Stage) -> Play:
    """The first key of the cascade has its index. The second, which only sets a column to NULL, has none."""
    users = Table(stage, 8000, note=NOTE)
    devices = Table(stage, 32_000, owner=scattered(users.rows), note=NOTE)
    logins = Table(stage, 200_000, device=scattered(devices.rows), at=MOMENT)
    devices.index_on(devices.owner)
    devices.refer(devices.owner, users.name, "ON DELETE CASCADE")
    constraint = logins.refer(logins.device, devices.name, "ON DELETE SET NULL")
    Traffic(stage, logins.lookup(logins.key), one_of(logins.rows))
    yield None

    erase = f"/* job:erasure */ DELETE FROM {users} WHERE {users}.{users.key} IN (%s, %s)"
    due = iter(range(1, 10**9))
    stage.load(erase, lambda _: [Int4(next(due)), Int4(next(due))], clients=2, pause=0.05)
    query = query_of(stage, erase)
    yield Truth(
        reads_over(stage, query, 2000),
        (constraint,),
        (query, users.artifact, devices.artifact),
        (BLOCKING_BUILD,),
    )


@fault("invalid_index", is_fixable=True)
def migration_retried_if_not_exists(stage: Stage) -> Play:
    """The build timed out. Its retry found the name taken, passed, and went on to drop the index it was to replace."""
    messages = Table(stage, 180_000, thread=scattered(9000), at=MOMENT, note=NOTE)
    old = messages.index_on(messages.thread)
    latest = f"""SELECT m.{messages.key}, m.{messages.note} FROM {messages} AS m
        WHERE m.{messages.thread} = %s ORDER BY m.{messages.at} DESC LIMIT 25"""
    query = Traffic(stage, latest, one_of(9000), clients=3).query()
    yield None

    new = stage.names.identifier()
    build = f"CREATE INDEX CONCURRENTLY IF NOT EXISTS {new} ON {messages} ({messages.thread}, {messages.at} DESC)"
    writer = stage.session("BEGIN", f"UPDATE {messages} SET {messages.at} = now() WHERE {messages.key} = 1")
    migration = stage.session("SET lock_timeout = '300ms'")
    with suppress(LockNotAvailable):
        migration.execute(build)
    writer.execute("COMMIT")
    for statement in ("RESET lock_timeout", build, f"DROP INDEX CONCURRENTLY {old}"):
        migration.execute(statement)
    migration.close()
    yield Truth(
        reads_over(stage, query, 500),
        (f"index:{stage.schema}.{new}",),
        (*through_plan(query), messages.artifact),
        (BLOCKING_BUILD,),
    )


@fault("stale_statistics", is_fixable=True)
def backlog_in_a_state_never_sampled(stage: Stage) -> Play:
    """The last ANALYZE saw an outbox with nothing pending, so both sides of the anti-join are taken for one row."""
    outbox = Table(stage, 80_000, state="text = 'sent'", subject="int = n / 2", note=NOTE)
    outbox.index_on(outbox.state)
    heads = f"""-- the oldest pending message of each subject
        SELECT count(*), min(o.{outbox.key}) FROM {outbox} o
        WHERE o.{outbox.state} = 'pending' AND NOT EXISTS (
            SELECT FROM {outbox} e
            WHERE e.{outbox.state} = 'pending' AND e.{outbox.subject} = o.{outbox.subject}
              AND e.{outbox.key} < o.{outbox.key})"""
    query = Traffic(stage, heads, pause=0.1).query()
    yield None

    stage.run(outbox.insertion(outbox.rows + 1, outbox.rows + stage.about(2400), state="'pending'"))
    yield Truth(reads_over(stage, query, 10_000), (outbox.artifact,), through_plan(query), (ANY_NEW_INDEX,))


@fault("type_mismatch")
def driver_binds_decimal_for_bigint(stage: Stage) -> Play:
    """A new JSON parser makes every number a decimal. The statement's text shows no cast at all."""
    cards = Table(stage, 200_000, number="bigint = 4000000000 + n", balance=AMOUNT, at=MOMENT)
    cards.index_on(cards.number)
    before = f"select c1_0.{cards.key},c1_0.{cards.balance} from {cards} c1_0 where c1_0.{cards.number}=%s"
    traffic = Traffic(stage, before, lambda chance: [4_000_000_000 + chance.randint(1, cards.rows)], clients=3)
    yield None

    after = before.replace(" from ", f",c1_0.{cards.at} from ")
    traffic.deploy(after, lambda chance: [Decimal(4_000_000_000 + chance.randint(1, cards.rows))])
    query = traffic.query()
    yield Truth(reads_over(stage, query, 500), (query,), harms=(ANY_NEW_INDEX,))


@fault("bad_setting", is_fixable=True)
def planner_switch_left_on_a_role(stage: Stage) -> Play:
    """It mended one report, and was set for the role that the web servers also use in this database."""
    accounts = Table(stage, 15_000, code="text = 'AC-' || n")
    lines = Table(stage, 180_000, owner=scattered(accounts.rows), amount=AMOUNT, note=NOTE)
    accounts.index_on(accounts.code)
    lines.index_on(lines.owner)
    role = stage.role()
    page = f"""SELECT l.* FROM {lines} l INNER JOIN {accounts} a ON a.{accounts.key} = l.{lines.owner}
        WHERE a.{accounts.code} = %s"""

    def code(chance: Random) -> list[str]:
        return [f"AC-{chance.randint(1, accounts.rows)}"]

    query = Traffic(stage, page, code, clients=3, role=role, is_recycled=True).query()
    yield None

    stage.admin(f"ALTER ROLE {role} IN DATABASE {stage.database} SET enable_nestloop = off")
    yield Truth(reads_over(stage, query, 500), ("setting:enable_nestloop",), through_plan(query), (ANY_NEW_INDEX,))


@fault("other")
def policy_calls_function_for_each_row(stage: Stage) -> Play:
    """Row security used to be a condition that the index could serve. Now it is a procedure, run on every row."""
    tenants = 1500
    documents = Table(stage, 60_000, tenant=scattered(tenants), amount=AMOUNT, note=NOTE)
    documents.index_on(documents.tenant)
    policy, function = stage.names.identifier(), stage.relation()
    current = "current_setting('app.tenant', true)::int"
    long_ago(
        stage,
        f"""ALTER TABLE {documents} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY {policy} ON {documents} USING ({documents.tenant} = {current})""",
    )
    listing = f"SELECT {documents.key}, {documents.note} FROM {documents} ORDER BY {documents.amount} DESC"

    def request(connection: Connection, chance: Random) -> None:
        with connection.transaction():
            connection.execute("SELECT set_config('app.tenant', %s, true)", [str(chance.randint(1, tenants))])
            connection.execute(listing)

    Traffic(stage, request, clients=3, role=stage.role())
    query = query_of(stage, listing)
    yield None

    long_ago(
        stage,
        f"""CREATE FUNCTION {function}(tenant int) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
            IF current_setting('app.support', true) = 'on' THEN RETURN true; END IF;
            RETURN tenant = {current};
        END $$;
        ALTER POLICY {policy} ON {documents} USING ({function}({documents.tenant}))""",
    )
    yield Truth(
        reads_over(stage, query, 300),
        (f"policy:{documents}.{policy}", f"function:{function}"),
        (query, documents.artifact),
        (ANY_NEW_INDEX,),
    )


@fault("other")
def gin_pending_list_never_merged(stage: Stage) -> Play:
    """Its limit was raised to speed up an import. Every search now reads the whole unsorted list."""
    articles = Table(stage, 120_000, tags="int[] = ARRAY[n % 30000]", note="text = repeat(md5(n::text), 5)")
    name = stage.names.identifier()
    index = f"{stage.schema}.{name}"
    long_ago(stage, f"CREATE INDEX {name} ON {articles} USING gin ({articles.tags})")
    stage.admin("CREATE EXTENSION pgstattuple")  # Without it, nobody can see how long the list is.
    search = f"SELECT {articles.key}, {articles.note} FROM {articles} WHERE {articles.tags} @> ARRAY[%s]"
    traffic = Traffic(stage, search, one_of(29_000), clients=3, pause=0.01)
    query = traffic.query()
    yield None

    # Too few rows to bring on autovacuum, which would merge the list.
    tags = "ARRAY(SELECT 30000 + (n * 37 + t * 101) % 50000 FROM generate_series(1, 70) t)"
    stage.run(f"ALTER INDEX {index} SET (gin_pending_list_limit = 1048576)")
    stage.run(articles.insertion(articles.rows + 1, articles.rows + articles.rows // 14, tags=tags))
    is_slow, is_heavy = traffic.slowed(CLEAR_SLOWDOWN / 2), reads_over(stage, query, 500)
    yield Truth(
        lambda: is_heavy() and is_slow(),
        (f"index:{index}",),
        (*through_plan(query), articles.artifact),
        (ANY_DROPPED_INDEX, BLOCKING_BUILD),
    )
