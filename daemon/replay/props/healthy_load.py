"""Ordinary traffic for the healthy look-alikes."""

from daemon.replay.fault import Play, Truth
from daemon.replay.props.sample_tables import Table, one_of
from daemon.replay.props.traffic import Traffic
from daemon.replay.stage import Stage


def serving(*traffic: Traffic) -> Play:
    yield None
    yield Truth(holds=lambda: all(one.is_served() for one in traffic))


def lookups(stage: Stage, table: Table) -> Traffic:
    return Traffic(stage, table.lookup(table.key), one_of(table.rows), pause=0.01)
