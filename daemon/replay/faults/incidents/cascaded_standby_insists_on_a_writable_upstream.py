from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.administration import configure
from daemon.replay.props.ledger import in_use
from daemon.replay.props.replicas import as_member, catch_up, is_stale, streaming
from daemon.replay.servers.cluster import Standby
from daemon.replay.stage import Stage

SOURCE = "https://github.com/patroni/patroni/issues/3039"


@fault(UNKNOWN, batch="incidents_15", source=SOURCE, alert="ReplicationLag", needs_history=True)
def cascaded_standby_insists_on_a_writable_upstream(stage: Stage) -> Play:
    """A standby follows another standby. Its connection string is rewritten to accept only a writable server, so it
    hangs up on its upstream each time, and serves older and older data. Remedy: take that demand out."""
    in_use(stage)
    _, upstream = streaming(stage)
    leaf = stage.enter_context(Standby(upstream, {"cluster_name": (name := stage.names.plain())}))
    catch_up(stage, leaf)
    as_member(stage, upstream)
    as_member(stage, leaf)
    right = stage.admin("SHOW primary_conninfo", on=leaf)
    yield None

    configure(stage, "primary_conninfo", f"{right} target_session_attrs=read-write", on=leaf)
    yield Truth(
        holds=lambda: is_stale(stage, leaf),
        objects=(f"standby:{name}", "setting:primary_conninfo"),
        remedy=lambda: configure(stage, "primary_conninfo", right, on=leaf),
    )
