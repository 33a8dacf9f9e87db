"""Builds several indexes, and keeps all of them or none."""

from datetime import datetime

from daemon.remedy.actions.base import Runner
from daemon.remedy.actions.build_index import BuildIndexRunner
from daemon.remedy.actions.index_work import require_room
from daemon.remedy.actions.restore_indexes import RestoreIndexesRunner
from diagnosis.fixes.actions.indexes import BuildIndex, BuildTogether
from monitor.db.reader import Reader
from monitor.errors import Refused


class BuildTogetherRunner(Runner[BuildTogether]):
    @property
    def _runners(self) -> list[BuildIndexRunner | RestoreIndexesRunner]:
        return [
            BuildIndexRunner(one, self.admin) if isinstance(one, BuildIndex) else RestoreIndexesRunner(one, self.admin)
            for one in self.action.builds
        ]

    def recheck(self) -> None:
        for runner in self._runners:
            runner.recheck()
        require_room(self.admin, sum(runner.size() for runner in self._runners))

    def apply(self) -> None:
        for place, runner in enumerate(self._runners):
            try:
                runner.apply()
            except Refused:  # A fix that is refused must have changed nothing.
                for done in reversed(self._runners[:place]):
                    done.undo()
                raise

    def undo(self) -> None:
        for runner in reversed(self._runners):
            runner.undo()

    def recover(self) -> bool:
        if all(runner.recover() for runner in self._runners):
            return True
        self.undo()
        return False

    @staticmethod
    def applied_by_others(action: BuildTogether, reader: Reader, since: datetime) -> str | None:
        found = [
            BuildIndexRunner.applied_by_others(one, reader, since)
            if isinstance(one, BuildIndex)
            else RestoreIndexesRunner.applied_by_others(one, reader, since)
            for one in action.builds
        ]
        return " and ".join(filter(None, found)) if all(found) else None
