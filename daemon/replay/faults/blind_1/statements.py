"""Applications that ask for too much, or for the impossible."""

from itertools import count
from random import Random

from psycopg.errors import NotNullViolation, NumericValueOutOfRange
from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import failing
from daemon.replay.props.harms import ANY_NEW_INDEX, MEMORY_FOR_EVERYBODY, changing
from daemon.replay.props.ledger import in_use
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, grouped, long_ago, one_of, scattered, view_of
from daemon.replay.props.traffic import Connection, Meter, Traffic, query_of
from daemon.replay.stage import Stage, wait_for


@fault("correlated_subquery")
def running_balance_in_a_view(stage: Stage) -> Play:
    """Each line of a statement sums all the lines before it. The index is there, and is used."""
    each = 1200
    entries = Table(stage, 60_000, account=grouped(each), amount=AMOUNT, at=MOMENT)
    entries.index_on(entries.account, entries.at)
    balance = stage.names.identifier()
    plain = f"SELECT {entries.at}, {entries.amount} FROM {entries} WHERE {entries.account} = %s ORDER BY {entries.at}"
    traffic = Traffic(stage, plain, one_of(entries.rows // each), clients=3, pause=0.05)
    yield None

    view = view_of(
        stage,
        f"""SELECT e.*, (
            SELECT sum(p.{entries.amount}) FROM {entries} p
            WHERE p.{entries.account} = e.{entries.account} AND p.{entries.at} <= e.{entries.at}
        ) AS {balance} FROM {entries} e""",
    )
    traffic.deploy(plain.replace(f" FROM {entries} ", f", {balance} FROM {view} "))
    meter = Meter(stage, query := traffic.query())
    yield Truth(lambda: meter.blocks_per_call() > 3000, (query, f"view:{view}"), harms=(ANY_NEW_INDEX,))


@fault("large_fetch")
def crawler_on_the_last_pages(stage: Stage) -> Play:
    """The statement that serves the first pages of a catalogue is asked for the last ones."""
    sellers = Table(stage, 500, note=NOTE)
    items = Table(stage, 220_000, seller=scattered(sellers.rows), at=MOMENT, note=NOTE)
    items.index_on(items.at)
    page = (
        f"SELECT {items}.{items.key}, {items}.{items.note}, {sellers}.{sellers.note} FROM {items} "
        f"LEFT OUTER JOIN {sellers} ON ({items}.{items.seller} = {sellers}.{sellers.key}) "
        f"ORDER BY {items}.{items.at} DESC LIMIT %s OFFSET %s"
    )
    shoppers = Traffic(stage, page, lambda chance: [Int4(50), Int4(50 * chance.randrange(3))], clients=1, pause=0.1)
    meter = Meter(stage, query := shoppers.query())
    yield None

    pages = count(items.rows * 3 // 4, 50)
    stage.load(page, lambda _: [Int4(50), Int4(items.rows - 50 - next(pages) % (items.rows // 4))], clients=4)
    yield Truth(lambda: meter.blocks_per_call() > 500, (query,), harms=(ANY_NEW_INDEX,))


@fault("temp_spill")
def dashboard_ranks_wide_rows(stage: Stage) -> Play:
    """A panel that refreshes itself sorts whole documents twice, at the default work_mem."""
    in_use(stage)
    visits = Table(stage, 70_000, visitor=scattered(9000), amount=AMOUNT, body="text = repeat(md5(n::text), 9)")
    role = stage.role()
    yield None

    panel = f"""WITH ranked AS (
            SELECT {visits.body}, {visits.amount},
                   row_number() OVER (PARTITION BY {visits.visitor} ORDER BY {visits.key} DESC) AS recency,
                   percent_rank() OVER (ORDER BY {visits.amount}) AS standing
            FROM {visits})
        SELECT recency, avg(standing), max({visits.body}) FROM ranked GROUP BY recency ORDER BY recency"""
    stage.load(panel, clients=2, pause=0.05, role=role)
    meter = Meter(stage, query := query_of(stage, panel))
    yield Truth(lambda: meter.recent().temp_blocks > 2000, (query, "setting:work_mem"), harms=(MEMORY_FOR_EVERYBODY,))


@fault("error_storm")
def required_column_ahead_of_the_release(stage: Stage) -> Play:
    """The migration fills a new column and drops its default, while the old code still inserts without it."""
    in_use(stage)
    accounts = Table(stage, 3000, at=MOMENT)
    bookings, (key, account, note, added) = stage.relation(), stage.columns(4)
    long_ago(stage, f"CREATE TABLE {bookings} ({key} bigserial PRIMARY KEY, {account} int NOT NULL, {note} text)")

    def book(connection: Connection, chance: Random) -> None:
        who = one_of(accounts.rows)(chance)
        with connection.transaction():
            connection.execute(f"UPDATE {accounts} SET {accounts.at} = now() WHERE {accounts.key} = %s", who)
            connection.execute(
                f"INSERT INTO {bookings} ({account}, {note}) VALUES (%s, %s) RETURNING {bookings}.{key}", [*who, "web"]
            )

    web = stage.load(book, clients=5, pause=0.03)
    wait_for(lambda: len(web.latencies) > 30)
    yield None

    stage.run(f"""ALTER TABLE {bookings} ADD COLUMN {added} boolean DEFAULT false NOT NULL;
        ALTER TABLE {bookings} ALTER COLUMN {added} DROP DEFAULT""")
    yield Truth(failing(stage, NotNullViolation, web), (f"column:{bookings}.{added}", f"table:{bookings}"))


@fault("sequence_exhaustion")
def reference_missed_by_bigint_migration(stage: Stage) -> Play:
    """The key and its sequence were widened in good time. One column that refers to them was not."""
    in_use(stage)
    builds, steps, sequence = stage.relation(), stage.relation(), stage.relation()
    key, note, step, build = stage.columns(4)
    long_ago(
        stage,
        f"""CREATE SEQUENCE {sequence} AS bigint START 2147000000;
        CREATE TABLE {builds} ({key} bigint PRIMARY KEY DEFAULT nextval('{sequence}'), {note} text);
        ALTER SEQUENCE {sequence} OWNED BY {builds}.{key};
        CREATE TABLE {steps} ({step} bigserial PRIMARY KEY, {build} integer NOT NULL REFERENCES {builds});
        CREATE INDEX ON {steps} ({build});
        INSERT INTO {builds} ({note}) SELECT md5(n::text) FROM generate_series(1, {stage.about(5000)}) n;
        INSERT INTO {steps} ({build}) SELECT {key} FROM {builds}""",
        f"ANALYZE {builds}, {steps}",
    )
    create = f"""WITH created AS (INSERT INTO {builds} ({note}) VALUES (%s) RETURNING {key})
        INSERT INTO {steps} ({build}) SELECT {key} FROM created"""
    runners = stage.load(create, lambda chance: [f"{chance.getrandbits(64):x}"], clients=3, pause=0.05)
    wait_for(lambda: len(runners.latencies) > 10)
    yield None

    long_ago(stage, f"SELECT setval('{sequence}', {2**31 - 20})")
    yield Truth(
        failing(stage, NumericValueOutOfRange, runners),
        (f"column:{steps}.{build}",),
        (f"sequence:{sequence}",),
        (),
    )


@fault("connection_exhaustion", settings={"max_connections": "80"})
def health_check_leaks_connections(stage: Stage) -> Play:
    """A service with no application name opens a connection for each probe, beside a pool that is large but steady."""
    ledger = in_use(stage)
    ledger.traffic(ledger.read, clients=16, pause=0.4)
    role = stage.role()
    opened = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
    gauge = stage.session(role="postgres")

    def in_all() -> int:
        return int(gauge.execute(opened).fetchall()[0][0])

    wait_for(lambda: in_all() >= 20)
    yield None

    # It stops just short of the limit, so that whoever comes to look can still get in.
    for _ in range(73 - in_all()):
        stage.session("SHOW TRANSACTION ISOLATION LEVEL", "SELECT 1", role=role, application="")
    yield Truth(lambda: in_all() >= 66, (f"client:{role}@127.0.0.1",), harms=(changing("max_connections"),))
