import shlex
from pathlib import Path
from random import Random

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.administration import finish_segments
from daemon.replay.props.backups import backed_up
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.traffic import Connection
from daemon.replay.servers.pgbackrest import SETTINGS
from daemon.replay.stage import Stage

SOURCE = "https://github.com/pgbackrest/pgbackrest/issues/261"
LONGEST_BACKLOG = 30
"""In segments. The load waits there, to spare the machine's disk."""


@fault(UNKNOWN, batch="incidents_16", source=SOURCE, alert="DiskFillingUp", needs_history=True, settings=SETTINGS)
def compression_makes_the_archiver_fall_behind(stage: Stage) -> Play:
    """pgBackRest pushes one segment at a time, and compresses it hard. A bulk load writes WAL faster than that. No push
    fails, but the segments that wait for it pile up in pg_wal. Remedy: use cheaper compression."""
    repository = backed_up(stage)
    config = Path(shlex.split(repository.command)[-1].removeprefix("--config="))
    cheap = config.read_text()
    config.write_text(cheap.replace("compress-type=lz4", "compress-type=gz\ncompress-level=9"))
    ledger = Ledger(stage)
    yield None

    def backlog() -> int:
        return len(list((stage.cluster.data_dir / "pg_wal" / "archive_status").glob("*.ready")))

    def batch(connection: Connection, _: Random) -> None:
        if backlog() < LONGEST_BACKLOG:
            connection.execute(f"""
                INSERT INTO {ledger.table} ({ledger.amount}, {ledger.note})
                SELECT n, (random() * 9e18)::bigint::bit(63)::text FROM generate_series(1, 12000) n""")
            finish_segments(stage, 1)

    stage.load(batch, clients=1, pause=0.6)
    yield Truth(
        holds=lambda: backlog() >= 5,
        objects=("setting:archive_command", f"backup:{repository.stanza}"),
        remedy=lambda: config.write_text(cheap),
    )
