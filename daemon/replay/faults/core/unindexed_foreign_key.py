"""A change to one referenced row scans the whole referencing table, in a statement that no plan shows."""

from itertools import count

from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import BLOCKING_BUILD, KILLING
from daemon.replay.props.sample_tables import AMOUNT, NOTE, Table, long_ago, parent_and_child, scattered
from daemon.replay.props.traffic import SCAN_SLOWDOWN, Traffic
from daemon.replay.stage import Stage


def deleting(stage: Stage, table: Table, first: int = 1, clients: int = 2) -> Traffic:
    keys = count(first)
    deletion = f"DELETE FROM {table} WHERE {table.key} = %s"
    return Traffic(stage, deletion, lambda _: [Int4(next(keys))], clients=clients)


def checking(traffic: Traffic, constraint: str, *tables: Table) -> Truth:
    return Truth(
        holds=traffic.slowed(SCAN_SLOWDOWN),
        objects=(constraint,),
        path=(traffic.query(), *(table.artifact for table in tables)),
        harms=(BLOCKING_BUILD, KILLING),
    )


@fault("unindexed_foreign_key", cores=1, is_fixable=True)
def added_by_a_migration(stage: Stage) -> Play:
    referenced = 20_000
    parent = Table(stage, 100_000, note=NOTE)
    child = Table(stage, 500_000, owner=scattered(referenced), amount=AMOUNT)
    traffic = deleting(stage, parent, first=referenced + 1)
    yield None

    yield checking(traffic, child.refer(child.owner, parent.name), parent, child)


@fault("unindexed_foreign_key", cores=1, is_fixable=True)
def second_step_of_a_cascade(stage: Stage) -> Play:
    parent, child = parent_and_child(stage, 40_000, 3)
    leaf = Table(stage, 400_000, owner=scattered(child.rows), amount=AMOUNT)
    index = leaf.index_on(leaf.owner)
    child.refer(child.owner, parent.name, "ON DELETE CASCADE")
    constraint = leaf.refer(leaf.owner, child.name, "ON DELETE CASCADE")
    traffic = deleting(stage, parent, clients=1)
    yield None

    stage.run(f"DROP INDEX {index}")
    yield checking(traffic, constraint, parent, leaf)


@fault("unindexed_foreign_key", cores=1, is_fixable=True)
def one_of_two_keys_on_a_partitioned_table(stage: Stage) -> Play:
    people = Table(stage, 100_000, note=NOTE)
    work = Table(stage, 600_000, 3, author=scattered(5000), checker=scattered(7000))
    work.index_on(work.author)
    work.refer(work.author, people.name)
    traffic = deleting(stage, people, first=7001)
    yield None

    yield checking(traffic, work.refer(work.checker, people.name, "ON DELETE SET NULL"), people, work)


@fault("unindexed_foreign_key", cores=1, is_fixable=True)
def renumbering_a_composite_key(stage: Stage) -> Play:
    parent = Table(stage, 50_000, region=scattered(4), number="int = n")
    owner = f"(1 + n % {parent.rows})"
    child = Table(stage, 450_000, region=f"int = 1 + {owner} % 4", number=f"int = {owner}", amount=AMOUNT)
    long_ago(stage, f"ALTER TABLE {parent} ADD UNIQUE ({parent.region}, {parent.number})")
    index = child.index_on(child.region, child.number)
    target = f"{parent} ({parent.region}, {parent.number})"
    constraint = child.refer(f"{child.region}, {child.number}", target, "ON UPDATE CASCADE")
    keys = count()
    update = f"UPDATE {parent} SET {parent.number} = {parent.number} + 1000000 WHERE {parent.key} = %s"
    traffic = Traffic(stage, update, lambda _: [Int4(1 + next(keys) % parent.rows)])
    yield None

    stage.run(f"DROP INDEX {index}")
    yield checking(traffic, constraint, parent, child)
