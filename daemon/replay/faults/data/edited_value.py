"""Somebody edits a look-up table by hand."""

from daemon.replay.fault import Play, data_fault
from daemon.replay.props.priced_orders import PricedOrders
from daemon.replay.stage import Stage


@data_fault("edited_value", modes=("warm",))
def one_price_mistyped(stage: Stage) -> Play:
    prices = (pipeline := PricedOrders(stage)).prices
    yield None

    edit = f"UPDATE {prices} SET {prices.price} = {prices.price} + 3 WHERE {prices.key} = 4"
    yield pipeline.damaged(edit, f"column:{prices}.{prices.price}")
