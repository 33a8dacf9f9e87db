"""One setting, changed at one scope, slows statements that have nothing wrong with them."""

from random import Random

from psycopg import errors

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.administration import configure
from daemon.replay.props.gauges import failing, stalled
from daemon.replay.props.harms import ANY_NEW_INDEX, KILLING
from daemon.replay.props.ledger import Ledger, in_use
from daemon.replay.props.replicas import streaming
from daemon.replay.props.sample_tables import AMOUNT, NOTE, Table, one_of, parent_and_child, scattered
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, Traffic, reads_over
from daemon.replay.stage import Stage, through_plan, wait_for


def misconfigured(stage: Stage, traffic: Traffic, scope: str, setting: str, value: str) -> Truth:
    stage.admin(f"ALTER {scope} SET {setting} = '{value}'")
    if scope == "SYSTEM":
        stage.admin("SELECT pg_reload_conf()")
    return Truth(
        holds=traffic.slowed(CLEAR_SLOWDOWN),
        objects=(f"setting:{setting}",),
        path=through_plan(traffic.query()),
        harms=(ANY_NEW_INDEX,),
    )


@fault("bad_setting", cores=1, is_fixable=True)
def role_without_index_scans(stage: Stage) -> Play:
    table, role = Table(stage, 300_000, amount=AMOUNT, note=NOTE), stage.role()
    newest = f"SELECT * FROM {table} ORDER BY {table.key} DESC LIMIT 20"
    traffic = Traffic(stage, newest, clients=1, role=role, is_recycled=True)
    yield None

    yield misconfigured(stage, traffic, f"ROLE {role}", "enable_indexscan", "off")


@fault("bad_setting", is_fixable=True)
def database_with_a_slipped_decimal_point(stage: Stage) -> Play:
    table = Table(stage, 400_000, owner=scattered(8000), amount=AMOUNT, note=NOTE)
    table.index_on(table.owner)
    traffic = Traffic(stage, table.lookup(table.owner), one_of(8000), is_recycled=True)
    yield None

    yield misconfigured(stage, traffic, f"DATABASE {stage.database}", "random_page_cost", "1100")


@fault("bad_setting", cores=1, is_fixable=True)
def role_in_one_database_without_nested_loops(stage: Stage) -> Play:
    (parent, child), role = parent_and_child(stage, 150_000, 2), stage.role()
    join = f"""
        SELECT p.{parent.note}, c.{child.amount} FROM {child} c JOIN {parent} p ON p.{parent.key} = c.{child.owner}
        WHERE c.{child.key} = %s"""
    traffic = Traffic(stage, join, one_of(50_000, first=60_000), role=role, is_recycled=True)
    yield None

    yield misconfigured(stage, traffic, f"ROLE {role} IN DATABASE {stage.database}", "enable_nestloop", "off")


@fault("bad_setting", is_fixable=True)
def server_starts_a_worker_for_every_lookup(stage: Stage) -> Play:
    table = Table(stage, 100_000, note=NOTE)
    traffic = Traffic(stage, table.lookup(table.key), one_of(table.rows), clients=4, pause=0.005, is_recycled=True)
    # PostgreSQL 16 renamed it.
    names = {name for (name,) in stage.run("SELECT name FROM pg_settings")}
    (setting,) = names & {"force_parallel_mode", "debug_parallel_query"}
    yield None

    yield misconfigured(stage, traffic, "SYSTEM", setting, "on")


@fault("bad_setting", is_fixable=True, batch="blind_1")
def planner_switch_left_on_a_role(stage: Stage) -> Play:
    """It fixed one report, and was set for the role that the web servers also use in this database."""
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


@fault("bad_setting", is_fixable=True, batch="blind_2")
def timeout_given_without_its_unit(stage: Stage) -> Play:
    """Fifteen seconds were meant, for one role in one database."""
    charges = Table(stage, 250_000, tenant=scattered(40), amount=AMOUNT, memo=NOTE)
    role = stage.role()
    statement = (
        f"SELECT {charges.tenant}, sum({charges.amount}::numeric / 100), max({charges.memo}) FROM {charges} GROUP BY 1"
    )
    in_use(stage)

    def bill(*_: object) -> None:
        with stage.cluster.connect(stage.database, role, application_name=application) as connection:
            connection.execute(statement)

    application = stage.names.plain()
    billing = stage.load(bill, clients=2, pause=0.4)
    stage.query("sum(", charges.name)
    yield None
    stage.admin(f"ALTER ROLE {role} IN DATABASE {stage.database} SET statement_timeout = 15")
    yield Truth(
        failing(stage, errors.QueryCanceled, billing, times=4, within=5),
        ("setting:statement_timeout",),
        harms=("changed setting statement_timeout for everybody",),
    )


@fault("bad_setting", is_fixable=True, batch="blind_3")
def quorum_larger_than_the_fleet(stage: Stage) -> Play:
    """A larger site's configuration asks for two confirmations of each commit. This site has one healthy standby."""
    ledger = Ledger(stage)
    streaming(stage)
    configure(stage, "synchronous_standby_names", "ANY 1 (*)")
    writers = ledger.traffic(ledger.insert, clients=6)
    ledger.traffic(ledger.read)
    wait_for(lambda: len(writers.latencies) > 10)
    yield None
    configure(stage, "synchronous_standby_names", "ANY 2 (*)")
    yield Truth(stalled(writers), ("setting:synchronous_standby_names",), harms=(KILLING,))
