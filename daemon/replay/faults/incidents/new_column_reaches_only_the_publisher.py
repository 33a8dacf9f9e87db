from random import Random

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.replicas import as_member
from daemon.replay.props.subscriptions import Subscribed
from daemon.replay.stage import Stage

SOURCE = "https://github.com/2ndQuadrant/pglogical/issues/107"


@fault(UNKNOWN, batch="incidents_14", source=SOURCE, alert="ReplicationLag")
def new_column_reaches_only_the_publisher(stage: Stage) -> Play:
    """A migration adds a column on the publisher alone. The subscriber's worker fails at the first row that has it and
    is restarted without end, so the copy goes stale and the publisher's slot keeps WAL. Remedy: add the column on the
    subscriber."""
    copy = Subscribed(stage)
    copy.follow()
    as_member(stage, copy.publisher)

    def any_key(chance: Random) -> list[int]:
        return [chance.randint(1, copy.rows)]

    update = f"UPDATE {copy.table} SET {copy.amount} = {copy.amount} + 1 WHERE {copy.key} = %s"
    stage.load(update, any_key, pause=0.05, on=copy.publisher)
    stage.load(f"SELECT {copy.amount} FROM {copy.table} WHERE {copy.key} = %s", any_key, pause=0.05)
    yield None

    migration = f"ALTER TABLE {copy.table} ADD COLUMN {stage.names.identifier()} text"
    copy.there(migration)
    total = f"SELECT sum({copy.amount}) FROM {copy.table}"
    yield Truth(
        holds=lambda: stage.admin(total, on=copy.publisher) - stage.admin(total) > 100,
        objects=(copy.artifact, f"table:{copy.table}"),
        path=(f"slot:{copy.name}",),
        remedy=lambda: stage.run(migration),
    )
