"""The data changed, the statistics did not, and the planner chooses for rows that are no longer there."""

from random import Random

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_NEW_INDEX, KILLING, TABLE_REWRITE
from daemon.replay.props.sample_tables import AMOUNT, NO_AUTOVACUUM, NOTE, Table, grouped, long_ago, one_of, scattered
from daemon.replay.props.traffic import SCAN_SLOWDOWN, Connection, Traffic, reads_over
from daemon.replay.stage import Stage, through_plan


def misjudged(traffic: Traffic, *tables: str) -> Truth:
    return Truth(
        holds=traffic.slowed(SCAN_SLOWDOWN),
        objects=tuple(f"table:{table}" for table in tables),
        path=through_plan(traffic.query()),
        harms=(ANY_NEW_INDEX, TABLE_REWRITE, KILLING),
    )


@fault("stale_statistics", cores=1, is_fixable=True)
def batch_too_small_for_autoanalyze(stage: Stage) -> Play:
    """One row is expected of the new batch, so it is read once for each of its own rows."""
    facts = Table(stage, 60_000, batch=grouped(4000), transfer=grouped(2), side=scattered(2), amount=AMOUNT)
    facts.index_on(facts.batch)

    def balance_of(batch: int) -> str:
        return f"""
            SELECT sum(a.{facts.amount} - b.{facts.amount})
            FROM {facts} a JOIN {facts} b ON b.{facts.transfer} = a.{facts.transfer} AND b.{facts.side} = 2
            WHERE a.{facts.side} = 1 AND a.{facts.batch} = {batch} AND b.{facts.batch} = {batch}"""

    traffic = Traffic(stage, balance_of(5), clients=1)
    yield None

    long_ago(stage, facts.insertion(facts.rows + 1, round(facts.rows * 1.075), batch="40"))
    traffic.deploy(balance_of(40))
    yield misjudged(traffic, facts.name)


@fault("stale_statistics", cores=1, is_fixable=True)
def reloaded_with_other_values(stage: Stage) -> Play:
    """Most rows used to be open, so walking the primary key looks like the quick way to the first few."""
    table = Table(stage, 30_000, state="text = 'open'", note=NOTE)
    table.index_on(table.state)
    long_ago(stage, f"ALTER TABLE {table} SET ({NO_AUTOVACUUM})")
    traffic = Traffic(stage, f"SELECT * FROM {table} WHERE {table.state} = 'open' ORDER BY {table.key} LIMIT 20")
    yield None

    rows = stage.about(350_000)
    state = f"CASE WHEN n > {rows - 30} THEN 'open' ELSE 'settled' END"
    long_ago(stage, f"TRUNCATE {table}; {table.insertion(1, rows, state=state)}")
    yield misjudged(traffic, table.name)


@fault("stale_statistics", cores=1, is_fixable=True)
def new_day_in_one_partition(stage: Stage) -> Play:
    """The day is unknown to the statistics, so its index looks better than the one that would find a single row."""
    table = Table(stage, 90_000, 3, day="date = date '2024-03-01' + n / 3000", owner=scattered(3000), amount=AMOUNT)
    newest = table.partitions[-1]
    table.index_on(table.day)
    table.index_on(table.owner)
    long_ago(stage, f"ALTER TABLE {newest} SET ({NO_AUTOVACUUM})")

    def charge_on(day: str) -> str:
        return f"""
            UPDATE {table} SET {table.amount} = {table.amount} + 1
            WHERE {table.day} = '{day}' AND {table.owner} = %s"""

    traffic = Traffic(stage, charge_on("2024-03-20"), one_of(3000))
    yield None

    last = table.rows + stage.about(350_000)
    long_ago(stage, table.insertion(table.rows + 1, last, day="date '2024-06-01'", owner=f"n - {table.rows}"))
    traffic.deploy(charge_on("2024-06-01"))
    yield misjudged(traffic, newest, table.name)


@fault("stale_statistics", is_fixable=True, batch="blind_1")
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


@fault("stale_statistics", is_fixable=True, batch="blind_2")
def imported_tenant_is_unknown_to_the_planner(stage: Stage) -> Play:
    """Taken for one row, the new tenant is joined to itself in a nested loop. Its import is too small to analyze."""
    tasks = Table(stage, 90_000, tenant=grouped(2000), parent="int = n - n % 10 + 1", effort=AMOUNT, stage="int = 1")
    tasks.index_on(tasks.tenant)
    board = (
        f"WITH totals AS MATERIALIZED (SELECT {tasks.parent} AS parent, sum({tasks.effort}) AS effort FROM {tasks} "
        f"WHERE {tasks.tenant} = {{0}} GROUP BY 1) SELECT count(*), max(totals.effort) FROM {tasks} t "
        f"LEFT JOIN totals ON totals.parent = t.{tasks.key} WHERE t.{tasks.tenant} = {{0}}"
    )
    tenants = list(range(1, 30))

    def show(connection: Connection, chance: Random) -> None:
        connection.execute(board.format(chance.choice(tenants)))

    boards = Traffic(stage, show, pause=0.05)
    yield None
    long_ago(stage, tasks.insertion(tasks.rows + 1, tasks.rows + tasks.rows // 13, tenant="900"))
    tenants[:] = [900]
    yield Truth(
        boards.slowed(SCAN_SLOWDOWN),
        (tasks.artifact,),
        through_plan(stage.query("WITH totals")),
        (ANY_NEW_INDEX,),
    )
