import secrets

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.administration import configure
from daemon.replay.props.ledger import in_use
from daemon.replay.props.replicas import as_member, is_stale, sender_of, streaming
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/timescale/timescaledb/issues/6184"


@fault(UNKNOWN, batch="incidents_16", source=SOURCE, alert="ReplicationLag", needs_history=True)
def standby_has_the_wrong_replication_password(stage: Stage) -> Play:
    """The replication role's password on the primary is no longer the one that the standby has. That goes unnoticed
    until the stream is interrupted: from then on each login fails, and the standby falls behind. Remedy: give the
    standby the current password."""
    in_use(stage)
    role, renewed = stage.role("REPLICATION"), secrets.token_hex(12)
    name, standby = streaming(stage)

    def log_in_with(password: str) -> None:
        source = f"host=127.0.0.1 port={stage.cluster.port} user={role} password={password}"
        configure(stage, "primary_conninfo", source, on=standby)

    log_in_with(stage.cluster.password)
    wait_for(lambda: stage.admin(f"SELECT usename = '{role}' AND state = 'streaming' {sender_of(name)}"))
    as_member(stage, standby)
    yield None

    stage.admin(f"ALTER ROLE {role} PASSWORD '{renewed}'")
    stage.admin(f"SELECT pg_terminate_backend(pid) {sender_of(name)}")
    yield Truth(
        holds=lambda: is_stale(stage, standby),
        objects=(f"role:{role}", "setting:primary_conninfo", f"standby:{name}"),
        remedy=lambda: log_in_with(renewed),
    )
