"""Real incidents that no known kind describes. Each still has one artifact at its root."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.administration import configure
from daemon.replay.props.gauges import rising, stalled
from daemon.replay.props.harms import ANY_NEW_INDEX, KILLING
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.replicas import sender_of, streaming
from daemon.replay.stage import Stage, wait_for

SLOWDOWN = 20


@fault("other")
def commits_wait_for_a_standby_that_is_gone(stage: Stage) -> Play:
    ledger = Ledger(stage)
    name, standby = streaming(stage)
    configure(stage, "synchronous_standby_names", name)
    wait_for(lambda: stage.admin(f"SELECT sync_state = 'sync' {sender_of(name)}"))
    writers = ledger.traffic(ledger.insert, clients=stage.about(6))
    ledger.traffic(ledger.read)
    yield None

    standby.stop()
    # A cancelled wait reports success for a commit that no standby has.
    yield Truth(stalled(writers), ("setting:synchronous_standby_names", f"standby:{name}"), harms=(KILLING,))


@fault("other", cores=1)
def costly_trigger_on_every_insert(stage: Stage) -> Play:
    ledger, function, trigger = Ledger(stage), stage.relation(), stage.names.identifier()
    writers = ledger.traffic(ledger.insert, clients=1, pause=0.02)
    wait_for(lambda: len(writers.latencies) > 30)
    healthy, insert = writers.latency(calls=30), stage.query("INSERT", ledger.table, "VALUES")
    yield None

    stage.run(f"""
        CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            FOR n IN 1..{stage.about(400_000)} LOOP NEW.{ledger.note} := md5(NEW.{ledger.note}); END LOOP;
            RETURN NEW;
        END $$;
        CREATE TRIGGER {trigger} BEFORE INSERT ON {ledger.table} FOR EACH ROW EXECUTE FUNCTION {function}()""")
    yield Truth(
        holds=lambda: writers.latency() > SLOWDOWN * healthy,
        objects=(f"trigger:{ledger.table}.{trigger}", f"function:{function}"),
        path=(insert, *ledger.ids),
        harms=(ANY_NEW_INDEX, KILLING),
    )


@fault("other")
def a_connection_for_every_request(stage: Stage) -> Play:
    ledger, application = Ledger(stage), stage.names.plain()
    lookup = ledger.read % 1
    yield None

    stage.pgbench(lookup, "--connect", "--client=8", "--jobs=4", application=application)
    opened = "SELECT sessions FROM pg_stat_database WHERE datname = current_database()"
    yield Truth(
        rising(stage, lambda: stage.admin(opened), by=60, within=2), (f"client:{application}",), harms=(KILLING,)
    )
