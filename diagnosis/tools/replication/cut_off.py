"""Why a standby receives no WAL, by its own log."""

import re
from dataclasses import dataclass

from diagnosis.tools.context import ToolContext
from monitor.artifacts import Artifact
from monitor.collectors.base import Target
from monitor.collectors.wal import CUT_OFF, WalConsumer
from monitor.logs.parse import LogEntry
from profiler.window import Window

SEARCHED_SECONDS = 120
_OF_THE_RECEIVER = re.compile(
    "(streaming replication receiver .*)?could not (connect to the primary|receive data from WAL stream|start WAL)"
    "|highest timeline|database system identifier differs|new timeline .* forked off|terminating walreceiver"
)


@dataclass(frozen=True)
class CutOff:
    member: str | None
    """Its target, unless it is the server that is being diagnosed."""
    as_member: Artifact | None
    """What it calls itself."""
    said: str | None
    """Its WAL receiver's last error, with no values."""

    @property
    def sentence(self) -> str:
        who = f"It is the target {self.member}, and has" if self.member else "It has"
        return f"{who} no connection to its upstream." + (f' Its log says: "{self.said}".' if self.said else "")


def why_cut_off(context: ToolContext, follower: WalConsumer) -> CutOff | None:
    if follower.state != CUT_OFF:
        return None
    if follower.pid is None:
        return CutOff(None, None, _last_error(context.target, context.window.until))
    if (cluster := context.description.cluster) is None:
        return None
    members = (cluster.member(link.follower) for link in cluster.links if link.is_known_upstream_as(follower.artifact))
    for member in filter(None, members):
        if standby := context.target.fleet.get(member.name):
            said = _last_error(standby, context.window.until)
            if said or standby.is_cut_off:
                return CutOff(member.name, member.as_standby, said)
    return None


def is_wal_receivers(entry: LogEntry) -> bool:
    """A subscription's worker has some of the same words, as an ERROR."""
    return entry.severity != "ERROR" and _OF_THE_RECEIVER.match(entry.message) is not None


def _last_error(standby: Target, until: float) -> str | None:
    log = Window(standby.history, until - SEARCHED_SECONDS, until).log
    return next((one.shown_message for one in reversed(log) if is_wal_receivers(one)), None)
