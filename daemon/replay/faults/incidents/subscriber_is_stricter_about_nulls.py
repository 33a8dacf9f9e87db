from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.gauges import times_logged
from daemon.replay.props.replicas import as_member
from daemon.replay.props.subscriptions import Subscribed
from daemon.replay.stage import Stage

SOURCE = "https://github.com/2ndQuadrant/pglogical/issues/114"


@fault(UNKNOWN, batch="incidents_15", source=SOURCE, alert="ReplicationLag")
def subscriber_is_stricter_about_nulls(stage: Stage) -> Play:
    """A column is made NOT NULL on the subscriber alone. The publisher accepts a row without it, and the apply worker
    dies on that row at each restart, with all later changes behind it. Remedy: drop the constraint."""
    copy = Subscribed(stage)
    copy.follow()
    as_member(stage, copy.publisher)
    change = f"UPDATE {copy.table} SET {copy.amount} = {copy.amount} + 1 WHERE {copy.key} = %s"
    stage.load(change, lambda chance: [chance.randint(1, copy.rows)], clients=1, pause=0.1, on=copy.publisher)
    stage.load(
        f"SELECT * FROM {copy.table} WHERE {copy.key} = %s", lambda chance: [chance.randint(1, copy.rows)], pause=0.1
    )
    yield None

    stage.run(f"ALTER TABLE {copy.table} ALTER {copy.note} SET NOT NULL")
    copy.there(f"INSERT INTO {copy.table} VALUES ({copy.rows + 1}, 1, NULL)")
    arrived = f"SELECT 1 FROM {copy.table} WHERE {copy.key} > {copy.rows}"
    yield Truth(
        holds=lambda: times_logged(stage.cluster, "violates not-null") > 0 and not stage.run(arrived),
        objects=(copy.artifact, f"table:{copy.table}"),
        remedy=lambda: stage.run(f"ALTER TABLE {copy.table} ALTER {copy.note} DROP NOT NULL"),
    )
