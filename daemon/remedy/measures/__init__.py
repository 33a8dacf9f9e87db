"""One module for each way of telling whether a fix helped."""

import threading
from typing import Any

from daemon.remedy.measures.base import Meter
from daemon.remedy.measures.checkpoints_spread import CheckpointMeter
from daemon.remedy.measures.checks_pass import CheckMeter
from daemon.remedy.measures.connections_fit import ConnectionMeter
from daemon.remedy.measures.errors_stop import ErrorMeter
from daemon.remedy.measures.horizon_moves import HorizonMeter
from daemon.remedy.measures.index_turns_valid import ValidityMeter
from daemon.remedy.measures.outside_load_ends import OutsideLoadMeter
from daemon.remedy.measures.queue_clears import QueueMeter
from daemon.remedy.measures.shows_later import LaterMeter
from daemon.remedy.measures.statement_speeds_up import LatencyMeter
from daemon.remedy.measures.vacuum_catches_up import BacklogMeter
from diagnosis.fixes.measures import (
    CheckpointsSpread,
    ChecksPass,
    ConnectionsFit,
    ErrorsStop,
    HorizonMoves,
    IndexTurnsValid,
    Measure,
    OutsideLoadEnds,
    QueueClears,
    ShowsLater,
    StatementSpeedsUp,
    VacuumCatchesUp,
)
from monitor.watcher import Watcher

_METERS: dict[type, type[Meter[Any]]] = {
    CheckpointsSpread: CheckpointMeter,
    ChecksPass: CheckMeter,
    ConnectionsFit: ConnectionMeter,
    ErrorsStop: ErrorMeter,
    HorizonMoves: HorizonMeter,
    IndexTurnsValid: ValidityMeter,
    OutsideLoadEnds: OutsideLoadMeter,
    QueueClears: QueueMeter,
    ShowsLater: LaterMeter,
    StatementSpeedsUp: LatencyMeter,
    VacuumCatchesUp: BacklogMeter,
}


def meter_for(measure: Measure, watcher: Watcher, stop: threading.Event) -> Meter[Any]:
    return _METERS[type(measure)](measure, watcher, stop)
