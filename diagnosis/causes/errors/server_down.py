"""The server is down, or has just crashed."""

from collections.abc import Iterator

from diagnosis.causes.findings import Finding, cause
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.errors.outages import DISK_FILLED, SHUT_DOWN, Outage
from diagnosis.tools.observations import Observations
from monitor.artifacts import ArtifactType
from monitor.signals import Metric

OUTAGE_IMPACT = 1000
"""Above any other cause, before `ServerSize.load_scale`."""
_ALARMS = (Metric.SERVER_UP, Metric.CRASHES)


@cause(
    knowledge=(
        "Without a connection, the log and the host can still show why. Without those, a wrong address looks the "
        "same as an outage."
    ),
    steps=tuple(
        Step("read_outage", ArtifactType.METRIC, "Read the server's last log entries.", metric) for metric in _ALARMS
    ),
)
def find_outages(observations: Observations) -> Iterator[Finding]:
    for found in (found for found in observations.all(Outage, *_ALARMS) if found.signs):
        title = "fix the error in the server's log, and start PostgreSQL"
        cost, expect = "after a crash, startup replays the WAL first.", "the server accepts connections."
        if not found.is_down:
            title = "find out why it crashed, in the kernel's log and the server's log"
            cost, expect = "none.", "it can crash again until the reason is fixed."
        elif found.is_stopped:
            title = "find out who suspended PostgreSQL, and send SIGCONT to the postmaster and its children"
        elif found.reason == SHUT_DOWN:
            title = "find out who stopped PostgreSQL and why, and then start it"
        elif not found.reason:
            title = "check the host, the network and the kernel's log, and start PostgreSQL if it has stopped"
        yield Finding(
            culprit=found.database,
            database=found.database.name,
            via=found.database,
            headline="PostgreSQL is down" if found.is_down else "PostgreSQL was down, and is back",
            summary=found.summary,
            is_confirmed=found.is_explained,
            impact=OUTAGE_IMPACT * observations.size.load_scale if found.is_down else 5,
            fixes=(by_hand(title, cost, expect),),
            avoid="run pg_resetwal, or delete anything in the data directory.",
            variant="no_space" if found.reason == DISK_FILLED else "",
        )
