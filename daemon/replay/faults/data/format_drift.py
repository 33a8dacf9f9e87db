"""A sender changes how it writes its values."""

from daemon.replay.fault import Play, data_fault
from daemon.replay.props.priced_orders import PricedOrders
from daemon.replay.stage import Stage


@data_fault("format_drift")
def decimal_comma_in_the_newest_batch(stage: Stage) -> Play:
    orders = (pipeline := PricedOrders(stage)).orders
    yield None

    commas = f"SET {orders.quantity} = replace({orders.quantity}, '.', ',') WHERE {orders.key} > {orders.rows - 150}"
    yield pipeline.damaged(f"UPDATE {orders} {commas}", f"column:{orders}.{orders.quantity}")
