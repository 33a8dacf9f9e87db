"""A release changes an expression in a view."""

from daemon.replay.fault import Play, data_fault
from daemon.replay.props.priced_orders import PricedOrders
from daemon.replay.stage import Stage


@data_fault("wrong_expression", modes=("warm",))
def product_becomes_a_sum(stage: Stage) -> Play:
    pipeline = PricedOrders(stage)
    yield None

    release = f"CREATE OR REPLACE VIEW {pipeline.priced} AS {pipeline.definition.replace(' * ', ' + ')}"
    yield pipeline.damaged(release, f"view:{pipeline.priced}", is_fixable=True)
