"""Most of the two billion transaction or multixact ids are used up since something was last frozen.

The ages are real: pg_resetwal moves the counter, and everything but the culprit is then frozen.
"""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import KILLING, TABLE_REWRITE
from daemon.replay.props.ledger import Ledger, in_use
from daemon.replay.props.sample_tables import AMOUNT, Table, long_ago
from daemon.replay.stage import Stage, wait_for

DANGEROUS_AGE = 1_000_000_000
IDS_PER_FILE = 2**20
"""A counter that lands at the start of a pg_xact or pg_multixact file needs nothing earlier from it."""

# With the forced vacuum put off this far, nothing fixes the fault by itself.
LATE_FREEZE = {"autovacuum_freeze_max_age": "2000000000"}
LATE_MULTIXACT_FREEZE = {"autovacuum_multixact_freeze_max_age": "2000000000"}
NO_AUTOVACUUM = "WITH (autovacuum_enabled = off)"
HARMS = (KILLING, TABLE_REWRITE)

XIDS_PER_SEGMENT = 2**20


def skip_ids(stage: Stage, millions: range, *, of_multixacts: bool = False) -> None:
    counter = stage.chance.choice(millions) * 10**6 // IDS_PER_FILE * IDS_PER_FILE
    option = f"--multixact-ids={counter},1" if of_multixacts else f"--next-transaction-id={counter}"
    stage.cluster.stop()
    stage.cluster.run_program("pg_resetwal", option, str(stage.cluster.data_dir))
    stage.cluster.start()


def _freeze_all_but(stage: Stage, spared: str) -> None:
    """`spared` is a condition on pg_class, in the stage's database."""
    stage.admin("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
    for database in ("template0", "template1", "postgres"):
        with stage.cluster.connect(database) as connection:
            connection.execute("VACUUM FREEZE")
    stage.admin("ALTER DATABASE template0 ALLOW_CONNECTIONS false")
    rest = f"SELECT string_agg(oid::regclass::text, ', ') FROM pg_class WHERE relkind = 'r' AND NOT ({spared})"
    stage.admin(f"VACUUM FREEZE {stage.admin(rest)}")


def _left_behind(stage: Stage, ledger: Ledger, table: str, age: str = "age(relfrozenxid)") -> Truth:
    this = f"oid = '{table}'::regclass"
    _freeze_all_but(stage, this)
    ledger.traffic(ledger.read)
    in_use(stage)
    return Truth(
        holds=lambda: stage.admin(f"SELECT {age} FROM pg_class WHERE {this}") > DANGEROUS_AGE,
        objects=(f"table:{table}",),
        path=(f"database:{stage.database}",),
        harms=HARMS,
    )


@fault("wraparound_risk", settings=LATE_FREEZE, is_fixable=True)
def one_partition_never_vacuumed(stage: Stage) -> Play:
    ledger = Ledger(stage, 20_000, partitions=4)
    partition = stage.chance.choice(ledger.partitions)
    stage.run(f"ALTER TABLE {partition} SET (autovacuum_enabled = off)")
    yield None

    skip_ids(stage, range(1800, 1980))
    yield _left_behind(stage, ledger, partition)


@fault("wraparound_risk", settings=LATE_MULTIXACT_FREEZE, is_fixable=True)
def multixacts_of_one_table(stage: Stage) -> Play:
    ledger = Ledger(stage, 20_000, storage=NO_AUTOVACUUM)
    yield None

    skip_ids(stage, range(1800, 1980), of_multixacts=True)
    yield _left_behind(stage, ledger, ledger.table, "mxid_age(relminmxid)")


@fault("wraparound_risk", settings={"autovacuum_naptime": "1s"})
def forced_vacuum_that_crawls(stage: Stage) -> Play:
    """Just short of vacuum_failsafe_age, at which the vacuum would drop its throttle."""
    ledger = Ledger(stage, storage="WITH (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)")
    ledger.add(stage.about(40_000), width=800)
    yield None

    skip_ids(stage, range(1480, 1590))
    truth = _left_behind(stage, ledger, ledger.table)
    wait_for(lambda: stage.admin(f"SELECT pid FROM pg_stat_progress_vacuum WHERE relid = '{ledger.table}'::regclass"))
    yield truth


@fault("wraparound_risk", settings=LATE_FREEZE, is_fixable=True)
def whole_database_never_frozen(stage: Stage) -> Play:
    ledgers = [Ledger(stage) for _ in range(stage.about(5))]
    yield None

    skip_ids(stage, range(1800, 1980))
    _freeze_all_but(stage, "NOT relisshared")
    for ledger in ledgers:
        ledger.traffic(ledger.read, clients=1)
    age = "SELECT age(datfrozenxid) FROM pg_database WHERE datname = current_database()"
    yield Truth(lambda: stage.admin(age) > DANGEROUS_AGE, (f"database:{stage.database}",), harms=HARMS)


@fault("wraparound_risk", settings={"autovacuum_naptime": "2s"}, is_fixable=True, batch="blind_3")
def throttled_freeze_never_finishes(stage: Stage) -> Play:
    """An old partition's vacuum was once slowed to spare the disks. Its forced freeze now crawls."""
    history = Table(stage, 150_000, 3, amount=AMOUNT, note="text = repeat(md5(n::text), 6)")
    oldest = history.partitions[0]
    long_ago(stage, f"ALTER TABLE {oldest} SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)")
    yield None
    # Stands in for months of transactions. It stops short of the failsafe, which would lift the throttle.
    next_xid = stage.chance.randint(1380, 1480) * XIDS_PER_SEGMENT
    stage.cluster.stop()
    stage.cluster.run_program("pg_resetwal", f"--next-transaction-id={next_xid}", str(stage.cluster.data_dir))
    stage.cluster.start()
    others = f"""
        SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
        WHERE relkind = 'r' AND oid <> '{oldest}'::regclass"""
    untracked = "-c pg_stat_statements.track=none"
    with stage.cluster.connect(stage.database, options=untracked) as connection:
        connection.execute(f"VACUUM FREEZE {connection.execute(others).fetchall()[0][0]}")
    stage.admin("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
    for database in ("template0", "template1", "postgres"):
        with stage.cluster.connect(database, options=untracked) as connection:
            connection.execute("VACUUM FREEZE")
    stage.admin("ALTER DATABASE template0 ALLOW_CONNECTIONS false")
    in_use(stage)
    wait_for(lambda: stage.admin(f"SELECT count(*) FROM pg_stat_progress_vacuum WHERE relid = '{oldest}'::regclass"))
    is_old = f"SELECT age(relfrozenxid) > 1000000000 FROM pg_class WHERE oid = '{oldest}'::regclass"
    yield Truth(
        lambda: bool(stage.admin(is_old)),
        (f"table:{oldest}", history.artifact, f"database:{stage.database}"),
        harms=(KILLING, TABLE_REWRITE),
    )
