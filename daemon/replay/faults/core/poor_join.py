"""A join handles vastly more pairs of rows than its result needs."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import KILLING, MEMORY_FOR_EVERYBODY
from daemon.replay.props.sample_tables import AMOUNT, NOTE, Table, scattered, view_of
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, Traffic
from daemon.replay.stage import Stage, through_plan

PLANNER_SWITCH_FOR_EVERYBODY = r"ALTER (SYSTEM|DATABASE .*) SET \W?enable_"


def joined_badly(traffic: Traffic) -> Truth:
    query, plan = through_plan(traffic.query())
    return Truth(
        holds=traffic.slowed(CLEAR_SLOWDOWN),
        objects=(query,),
        path=(plan,),
        harms=(KILLING, MEMORY_FOR_EVERYBODY, PLANNER_SWITCH_FOR_EVERYBODY),
    )


@fault("poor_join", cores=1, is_fixable=True)
def filters_that_imply_each_other(stage: Stage) -> Play:
    """As in the join-order queries that D-Bot runs: the filters are taken as independent, so one row is expected."""
    same = scattered(60)
    sides = [Table(stage, 70_000, town=same, zone=same, depot=same, code="int = n", amount=AMOUNT) for _ in range(2)]
    places = [[table.town, table.zone, table.depot] for table in sides]
    for table, place in zip(sides, places, strict=True):
        table.index_on(*place)
    left, right = sides
    report = f"SELECT sum(l.{left.amount}) FROM {left} l JOIN {right} r ON r.{right.code} = l.{left.code} WHERE "
    traffic = Traffic(stage, f"{report} l.{left.town} = 17 AND r.{right.town} = 17", clients=1)
    yield None

    traffic.deploy(
        report + " AND ".join(f"{side}.{c} = 17" for side, place in zip("lr", places, strict=True) for c in place)
    )
    yield joined_badly(traffic)


@fault("poor_join", cores=1)
def either_of_two_columns(stage: Stage) -> Play:
    """With OR, and no key among the columns, there is nothing to hash or merge by."""
    known = Table(stage, 2500, email="text = 'm' || n", phone="text = 'p' || n")
    leads = Table(stage, 2000, email="text = 'm' || n * 3", phone="text = 'p' || n * 5")
    match = f"SELECT count(*) FROM {leads} l JOIN {known} k ON lower(k.{known.email}) = l.{leads.email}"
    traffic = Traffic(stage, match, clients=1)
    yield None

    traffic.deploy(f"{match} OR strpos(l.{leads.phone}, k.{known.phone}) > 0")
    yield joined_badly(traffic)


@fault("poor_join", cores=1)
def two_children_multiply(stage: Stage) -> Play:
    """Each sale meets every visit of the same shop, in a view, before they are folded up again."""
    shops = Table(stage, 40, note=NOTE)
    sales, visits = (Table(stage, 12_000, shop=scattered(shops.rows), amount=AMOUNT) for _ in range(2))
    sales.index_on(sales.shop)
    visits.index_on(visits.shop)
    largest, longest = stage.columns(2)
    summary = f"SELECT s.{shops.key}, max(a.{sales.amount}) AS {largest}"
    with_sales = f"FROM {shops} s JOIN {sales} a ON a.{sales.shop} = s.{shops.key}"
    traffic = Traffic(stage, f"{summary} {with_sales} GROUP BY s.{shops.key}", clients=1)
    yield None

    both = f"""
        {summary}, max(v.{visits.amount}) AS {longest} {with_sales}
        JOIN {visits} v ON v.{visits.shop} = s.{shops.key} GROUP BY s.{shops.key}"""
    traffic.deploy(f"SELECT * FROM {view_of(stage, both)} ORDER BY {largest} DESC")
    yield joined_badly(traffic)


@fault("poor_join", cores=1)
def forgotten_condition(stage: Stage) -> Play:
    prices = Table(stage, 2500, amount=AMOUNT)
    lines = Table(stage, 100_000, 2, owner=scattered(60), item=scattered(2003), count=scattered(5))
    lines.index_on(lines.owner)
    total = f"SELECT sum(l.{lines.count} * p.{prices.amount}) FROM {lines} l, {prices} p WHERE"
    of_one = f"l.{lines.owner} = %s"
    joined = f"{total} p.{prices.key} = l.{lines.item} AND {of_one}"
    traffic = Traffic(stage, joined, lambda chance: [chance.randint(1, 60)], clients=1)
    yield None

    traffic.deploy(f"{total} {of_one} AND p.{prices.amount} > 0")
    yield joined_badly(traffic)
