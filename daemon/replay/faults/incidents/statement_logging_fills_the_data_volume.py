import subprocess
from random import Random

import psycopg

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.administration import add_tablespace, configure, mount_volume
from daemon.replay.props.gauges import failing
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.traffic import Connection
from daemon.replay.servers.binaries import as_server_user
from daemon.replay.stage import Stage

SOURCE = "https://github.com/CartoDB/bigmetadata/issues/594"


@fault(UNKNOWN, batch="incidents_16", source=SOURCE, alert="DiskFillingUp", needs_history=True)
def statement_logging_fills_the_data_volume(stage: Stage) -> Play:
    """Every statement is logged, and the log shares its volume with the data. A busy job's statements fill that volume,
    and here it goes on until tables cannot grow. Remedy: stop logging statements, and empty the log."""
    volume = mount_volume(stage, 24)
    tables, logs = volume / stage.names.plain(), volume / "log"
    subprocess.run(["mkdir", "-m", "700", tables, logs], check=True, **as_server_user())
    configure(stage, "log_directory", str(logs))
    ledger = Ledger(stage, storage=add_tablespace(stage, tables))
    additions = ledger.traffic(ledger.insert, clients=1, pause=0.005)  # Several would extend it far ahead.

    def look_up(connection: Connection, chance: Random) -> None:
        document = chance.randbytes(15_000).hex()
        connection.execute(f"SELECT {ledger.note} = '{document}' FROM {ledger.table} WHERE {ledger.key} = 1")

    def remedy() -> None:
        configure(stage, "log_statement", "none")
        for file in logs.iterdir():
            file.write_bytes(b"")

    stage.load(look_up, pause=0.015)
    yield None

    configure(stage, "log_statement", "all")
    yield Truth(
        holds=failing(stage, psycopg.errors.DiskFull, additions),
        objects=("setting:log_statement", f"mount:{volume}"),
        remedy=remedy,
    )
