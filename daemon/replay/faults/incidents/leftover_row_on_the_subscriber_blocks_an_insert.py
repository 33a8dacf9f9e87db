from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.subscriptions import Subscribed
from daemon.replay.stage import Stage

SOURCE = "https://github.com/freelawproject/courtlistener/issues/3854"


@fault(UNKNOWN, batch="incidents_16", source=SOURCE, alert="ReplicationLag", needs_history=True)
def leftover_row_on_the_subscriber_blocks_an_insert(stage: Stage) -> Play:
    """The subscriber still has a row that the publisher no longer has. When the publisher uses that row's unique value
    again, the apply worker fails on the insert, restarts, and fails again, and no later change arrives. Remedy: delete
    the leftover row on the subscriber."""
    copy = Subscribed(stage)
    unique = f"CREATE UNIQUE INDEX {stage.names.identifier()} ON {copy.table} ({copy.note})"
    copy.there(unique)
    stage.run(unique)
    copy.follow()
    value, newest = f"md5('{stage.names.plain()}')", f"SELECT max({copy.key}) FROM {copy.table}"
    stage.run(f"INSERT INTO {copy.table} VALUES (0, 1, {value})")
    addition = f"INSERT INTO {copy.table} VALUES (({newest}) + 1, 1, md5(random()::text))"
    stage.load(addition, clients=1, pause=0.05, on=copy.publisher)
    stage.load(newest, clients=1, pause=0.1)
    yield None

    copy.there(f"INSERT INTO {copy.table} VALUES (-1, 1, {value})")
    yield Truth(
        holds=lambda: stage.admin(newest, on=copy.publisher) - stage.admin(newest) > 40,
        objects=(f"table:{copy.table}", copy.artifact),
        remedy=lambda: stage.run(f"DELETE FROM {copy.table} WHERE {copy.key} = 0"),
    )
