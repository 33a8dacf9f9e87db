"""The server is down, or has just crashed."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.errors.outages import Outage
from diagnosis.tools.observations import Observations
from monitor.artifacts import ArtifactType
from monitor.signals import Metric

_ALARMS = (Metric.SERVER_UP, Metric.CRASHES)

CHUNK = Chunk(
    name="server down",
    content="With no connection, the log and the host still tell. With neither, a wrong address looks just the same.",
    metrics=(),
    steps=tuple(
        Step("read_outage", ArtifactType.METRIC, "Read the server's last words.", metric) for metric in _ALARMS
    ),
)


def find_outages(observations: Observations) -> Iterator[Finding]:
    for found in (found for found in observations.all(Outage) if found.signs and found.subject.name in _ALARMS):
        title = "mend what its log reports, and start it"
        if not found.is_down:
            title = "find out why, in the kernel's log and the server's, before it happens again"
        elif found.is_stopped:
            title = "find out who suspended it, and send SIGCONT to the postmaster and its children"
        elif found.reason == "it was told to shut down":
            title = "find out who stopped it and why, and then start it"
        elif not found.reason:
            title = "check its host, the network and the kernel's log, and start it if it has stopped"
        yield Finding(
            culprit=found.database,
            database=found.database.name,
            via=found.database,
            headline="PostgreSQL is down" if found.is_down else "PostgreSQL was down, and is back",
            summary=found.summary,
            is_confirmed=found.is_explained,
            impact=1000 if found.is_down else 5,
            fixes=(by_hand(title, "after a crash it replays its WAL first.", "it accepts connections."),),
            avoid="run pg_resetwal, or delete anything in the data directory.",
            effect_of=("disk_full",) if found.reason == "its disk filled up" else (),
        )


KIND = CauseKind("server_down", CHUNK, (Outage,), find_outages)
