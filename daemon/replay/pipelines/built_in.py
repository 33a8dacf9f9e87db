"""Three pipelines that are always the same: a shop, a TPC-H-shaped retailer and a layered warehouse."""

from collections.abc import Callable

from daemon.replay.pipelines.environment import Column, Environment, Join, Output, Role, Source, View
from daemon.replay.pipelines.value_sql import arrival, label, money, one_up_to, week_of

KEY, REFERENCE, TIME, MEASURE, COUNT, LABEL, OTHER = Role


def _same(*columns: tuple[str, Role]) -> tuple[Output, ...]:
    return tuple(Output(name, f"s.{name}", role) for name, role in columns)


def _lookup(name: str, key: str, rows: int, attribute: str, labels: tuple[str, ...]) -> Source:
    return Source(name, rows, (Column(key, "int", "n", KEY), Column(attribute, "text", label(labels, rows))), (key,))


def shop() -> Environment:
    states, total = ("paid", "shipped", "refunded", "cancelled"), money(4, 380, 1, is_skewed=True)
    orders = (
        Column("id", "bigint", "n", KEY),
        Column("customer_id", "int", one_up_to(900, 2), REFERENCE, "shop.customers"),
        Column("store_id", "int", one_up_to(12, 3), REFERENCE, "shop.stores"),
        Column("status", "text", label(states, 4), LABEL, labels=states),
        Column("total", "numeric(12,2)", total, MEASURE, has_intact_copy=True),
        Column("shipping", "numeric(12,2)", money(2, 9, 5), MEASURE),
        Column("placed_at", "timestamptz", arrival(9000, 6), TIME),
    )
    payments = (
        Column("id", "bigint", "n + 500000", KEY),
        Column("order_id", "bigint", "n"),
        Column("amount", "numeric(12,2)", total),
    )
    kept = (("order_id", KEY), ("status", LABEL), ("total", MEASURE), ("shipping", MEASURE), ("placed_at", TIME))
    by_day = (
        Output("order_day", "s.placed_at::date", TIME),
        Output("country", "s.country"),
        Output("orders", "*", COUNT, "count"),
        Output("revenue", "s.total", MEASURE, "sum"),
        Output("shipping", "s.shipping", MEASURE, "sum"),
    )
    return Environment(
        (
            _lookup("shop.customers", "id", 900, "country", ("DE", "FR", "NL", "PL")),
            _lookup("shop.stores", "id", 12, "channel", ("web", "app", "phone")),
            Source("shop.orders", 9000, orders, ("id",), is_fact=True),
            Source("shop.payments", 9000, payments, ("id",)),
        ),
        (
            View(
                "shop.valid_orders",
                "shop.orders",
                (
                    Output("order_id", "s.id", KEY),
                    *_same(("customer_id", REFERENCE), ("store_id", REFERENCE), *kept[1:]),
                ),
                filters=("s.status IN ('paid', 'shipped')",),
            ),
            View(
                "shop.order_details",
                "shop.valid_orders",
                (*_same(*kept), Output("country", "c.country"), Output("channel", "t.channel")),
                (
                    Join("shop.customers", "c", (("customer_id", "id"),)),
                    Join("shop.stores", "t", (("store_id", "id"),)),
                ),
            ),
            View("shop.daily_revenue", "shop.order_details", by_day, storage="materialized"),
            View("shop.store_list", "shop.stores", _same(("id", KEY), ("channel", OTHER))),
        ),
        ("shop.order_details", "shop.daily_revenue"),
    )


def retailer() -> Environment:
    flags = ("accepted", "returned", "disputed")
    lines = (
        Column("l_linekey", "bigint", "n", KEY),
        Column("l_orderkey", "int", "(n + 2) / 3", REFERENCE, "tpch.orders"),
        Column("l_partkey", "int", one_up_to(150, 1), REFERENCE),
        Column("l_suppkey", "int", one_up_to(4, 2), REFERENCE),
        Column("l_quantity", "int", one_up_to(40, 3)),
        Column("l_unitprice", "numeric(12,2)", money(3, 90, 4)),
        Column(
            "l_extendedprice", "numeric(14,2)", f"{one_up_to(40, 3)} * {money(3, 90, 4)}", MEASURE, has_intact_copy=True
        ),
        Column("l_tax", "numeric(14,2)", money(0.5, 30, 5), MEASURE),
        Column("l_returnflag", "varchar(12)", label(flags, 6), LABEL, labels=flags),
        Column("l_shipdate", "date", f"{arrival(12000, 7)}::date", TIME),
    )
    orders = (Column("o_orderkey", "int", "n", KEY), Column("o_custkey", "int", one_up_to(300, 8)))
    customers = (Column("c_custkey", "int", "n", KEY), Column("c_nationkey", "int", one_up_to(6, 9)))
    supplies = (
        Column("ps_partkey", "int", "(n + 3) / 4"),
        Column("ps_suppkey", "int", "1 + n % 4"),
        Column("ps_supplycost", "numeric(12,2)", money(1, 40, 10)),
    )
    kept = (("linekey", KEY), ("price", MEASURE), ("tax", MEASURE), ("returnflag", LABEL), ("shipdate", TIME))
    names = ("l_linekey", "l_extendedprice", "l_tax", "l_returnflag", "l_shipdate")
    return Environment(
        (
            _lookup("tpch.nation", "n_nationkey", 6, "n_name", ("KENYA", "PERU", "JAPAN")),
            Source("tpch.customer", 300, customers, ("c_custkey",)),
            Source("tpch.orders", 4000, orders, ("o_orderkey",)),
            Source("tpch.partsupp", 600, supplies, ("ps_partkey", "ps_suppkey")),
            Source("tpch.lineitem", 12000, lines, ("l_linekey",), is_fact=True),
        ),
        (
            View(
                "tpch.costed_lines",
                "tpch.lineitem",
                (
                    *(Output(name, f"s.{source}", role) for (name, role), source in zip(kept, names, strict=True)),
                    Output("orderkey", "s.l_orderkey", REFERENCE),
                    Output("partkey", "s.l_partkey", REFERENCE),
                    Output("cost", "p.ps_supplycost * s.l_quantity"),
                ),
                (Join("tpch.partsupp", "p", (("l_partkey", "ps_partkey"), ("l_suppkey", "ps_suppkey"))),),
            ),
            View(
                "tpch.sold_lines",
                "tpch.costed_lines",
                (*_same(*kept, ("partkey", REFERENCE)), Output("custkey", "o.o_custkey", REFERENCE)),
                (Join("tpch.orders", "o", (("orderkey", "o_orderkey"),)),),
                ("s.returnflag = 'accepted'",),
            ),
            View(
                "tpch.customer_lines",
                "tpch.sold_lines",
                (*_same(*kept), Output("nationkey", "c.c_nationkey", REFERENCE)),
                (Join("tpch.customer", "c", (("custkey", "c_custkey"),)),),
                style="subquery",
            ),
            View(
                "tpch.nation_sales",
                "tpch.customer_lines",
                (
                    Output("shipdate", "s.shipdate", TIME),
                    Output("nation", "n.n_name"),
                    Output("line_count", "*", COUNT, "count"),
                    Output("total_price", "s.price", MEASURE, "sum"),
                    Output("total_tax", "s.tax", MEASURE, "sum"),
                ),
                (Join("tpch.nation", "n", (("nationkey", "n_nationkey"),)),),
            ),
            View("tpch.part_costs", "tpch.partsupp", _same(("ps_partkey", KEY), ("ps_supplycost", OTHER))),
        ),
        ("tpch.customer_lines", "tpch.nation_sales"),
    )


def warehouse() -> Environment:
    kinds = ("subscription", "usage", "setup", "test")
    charges = (
        Column("charge_id", "bigint", "n", KEY),
        Column("account_id", "int", one_up_to(400, 1), REFERENCE, "raw.accounts"),
        Column("plan_id", "int", one_up_to(8, 2), REFERENCE, "raw.plans"),
        Column("charge_type", "text", label(kinds, 3), LABEL, labels=kinds),
        Column("amount_cents", "bigint", f"{one_up_to(40000, 4)} + 500", MEASURE),
        Column("fee_cents", "bigint", f"{one_up_to(300, 5)} + 20", MEASURE),
        Column("charged_at", "timestamp", arrival(8000, 6), TIME),
        Column("_loaded_at", "timestamp", f"{arrival(8000, 6)} + {one_up_to(50, 7)} * interval '1 minute'"),
    )
    keys = (
        ("charge_id", KEY),
        ("account_id", REFERENCE),
        ("plan_id", REFERENCE),
        ("charge_type", LABEL),
        ("charged_at", TIME),
    )
    row = _same(*keys, ("amount", MEASURE), ("fee", MEASURE))
    totals = (
        Output("total_amount", "s.total_amount", MEASURE, "sum"),
        Output("total_fee", "s.total_fee", MEASURE, "sum"),
    )
    return Environment(
        (
            _lookup("raw.accounts", "account_id", 400, "segment", ("small", "medium", "large")),
            _lookup("raw.plans", "plan_id", 8, "tier", ("basic", "plus")),
            Source("raw.charges", 8000, charges, ("charge_id",), is_fact=True),
        ),
        (
            View("staging.stg_accounts", "raw.accounts", _same(("account_id", KEY), ("segment", OTHER))),
            View(
                "staging.stg_charges",
                "raw.charges",
                (
                    *_same(*keys),
                    Output("amount", "s.amount_cents / 100.0", MEASURE),
                    Output("fee", "s.fee_cents / 100.0", MEASURE),
                ),
                style="cte",
            ),
            View(
                "core.real_charges",
                "staging.stg_charges",
                row,
                filters=("s.charge_type IN ('subscription', 'usage', 'setup')",),
            ),
            View("core.fct_charges", "core.real_charges", row, storage="loaded"),
            View(
                "core.account_charges",
                "core.fct_charges",
                (*row, Output("segment", "a.segment")),
                (Join("staging.stg_accounts", "a", (("account_id", "account_id"),)),),
                style="cte",
            ),
            View(
                "mart.daily_billing",
                "core.account_charges",
                (
                    Output("billing_day", "s.charged_at::date", TIME),
                    Output("segment", "s.segment"),
                    Output("charge_count", "*", COUNT, "count"),
                    Output("total_amount", "s.amount", MEASURE, "sum"),
                    Output("total_fee", "s.fee", MEASURE, "sum"),
                ),
            ),
            View("mart.billing_by_day", "mart.daily_billing", (Output("billing_day", "s.billing_day", TIME), *totals)),
            View(
                "mart.weekly_billing",
                "mart.billing_by_day",
                (Output("billing_week", week_of("s.billing_day"), TIME), *totals),
            ),
            View("mart.plan_list", "raw.plans", _same(("plan_id", KEY), ("tier", OTHER))),
        ),
        ("core.account_charges", "mart.billing_by_day", "mart.weekly_billing"),
    )


BUILT_IN_DOMAINS = {"shop": "online shop", "retailer": "wholesale", "warehouse": "subscriptions"}
BUILT_IN: dict[str, Callable[[], Environment]] = {"shop": shop, "retailer": retailer, "warehouse": warehouse}
