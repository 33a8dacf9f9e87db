"""Rows disappear from a source table."""

from daemon.replay.fault import Play, data_fault
from daemon.replay.props.priced_orders import PricedOrders
from daemon.replay.stage import Stage


@data_fault("lost_rows", modes=("warm",))
def cleanup_job_deletes_too_much(stage: Stage) -> Play:
    orders = (pipeline := PricedOrders(stage)).orders
    yield None

    yield pipeline.damaged(f"DELETE FROM {orders} WHERE {orders.key} BETWEEN 200 AND 700", orders.artifact)
