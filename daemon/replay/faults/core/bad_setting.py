"""One setting, changed at one scope, slows statements that have nothing wrong with them."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_NEW_INDEX
from daemon.replay.props.sample_tables import AMOUNT, NOTE, Table, one_of, parent_and_child, scattered
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, Traffic
from daemon.replay.stage import Stage, through_plan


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
