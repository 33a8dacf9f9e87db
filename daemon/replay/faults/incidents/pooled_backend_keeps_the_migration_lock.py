from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.gauges import waiting_for_lock
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.pools import Pool
from daemon.replay.props.traffic import Connection
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/goauthentik/authentik/issues/23876"


@fault(UNKNOWN, batch="incidents_14", source=SOURCE, alert="JobsStuck")
def pooled_backend_keeps_the_migration_lock(stage: Stage) -> Play:
    """A start-up script takes a session's advisory lock through a transaction pool, and its unlock reaches another
    backend. The first goes on serving requests with the lock held, and every instance that starts later waits for it.
    Remedy: end that backend, and migrate over a direct connection."""
    ledger, pool = Ledger(stage), Pool(stage, 10)
    pool.load(ledger.read, ledger.any_key, clients=3)
    pool.load(ledger.update, ledger.any_key, clients=2)
    key, service = stage.chance.randint(1000, 99999), stage.names.plain()
    yield None

    script = pool.session(application=service)
    holder = script.execute(f"SELECT pg_backend_pid(), pg_advisory_lock({key})").fetchall()[0][0]

    def is_on_holder(connection: Connection) -> bool:
        connection.execute("BEGIN")
        if connection.execute("SELECT pg_backend_pid()").fetchall()[0][0] == holder:
            return True
        connection.execute("COMMIT")
        return False

    # The holder is kept busy meanwhile, since whoever is given that backend has the lock already.
    request = pool.session(application=stage.names.plain())
    wait_for(lambda: is_on_holder(request), pause=0.01)
    script.execute(f"SELECT pg_advisory_unlock({key})")
    script.close()
    for _ in range(3):
        start_up = f"SELECT pg_advisory_lock({key}); SELECT pg_advisory_unlock({key})"
        stage.start(pool.session(application=service), start_up)
    wait_for(lambda: waiting_for_lock(stage, "wait_event = 'advisory'") == 3)
    request.execute("COMMIT")
    yield Truth(
        holds=lambda: waiting_for_lock(stage, "wait_event = 'advisory'") > 0,
        objects=(f"session:{holder}",),
        remedy=lambda: stage.admin(f"SELECT pg_terminate_backend({holder})"),
    )
