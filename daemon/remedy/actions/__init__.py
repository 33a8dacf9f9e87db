"""One module for each action that can run."""

from typing import Any

from daemon.remedy.actions.analyze import AnalyzeRunner
from daemon.remedy.actions.base import Runner
from daemon.remedy.actions.build_index import BuildIndexRunner
from daemon.remedy.actions.signal_backend import SignalBackendRunner
from diagnosis.fixes import Analyze, BuildIndex, SignalBackend

RUNNERS: dict[type, type[Runner[Any]]] = {
    Analyze: AnalyzeRunner,
    BuildIndex: BuildIndexRunner,
    SignalBackend: SignalBackendRunner,
}
