"""Refreshes materialized views. What they held is not kept, so there is no undo."""

from daemon.remedy.actions.transaction import TransactionRunner
from diagnosis.fixes.actions.repairs import RefreshViews


class RefreshViewsRunner(TransactionRunner[RefreshViews]):
    def recover(self) -> bool:
        """Whether it was committed cannot be told, and it does no harm to run it again."""
        return False
