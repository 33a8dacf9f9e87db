"""Notices when the wall clock is set."""

import threading
import time

STEP_SECONDS = 2
"""Less is drift, or a thread that was held up between reading the two clocks."""


class ClockStepDetector:
    def __init__(self) -> None:
        self._offset, self._turn = _offset(), threading.Lock()

    def step(self) -> float:
        """By how much it was set since the last call, or 0. Waking from suspend counts as a step forward."""
        with self._turn:
            earlier, self._offset = self._offset, _offset()
            return self._offset - earlier if abs(self._offset - earlier) >= STEP_SECONDS else 0


def _offset() -> float:
    return time.time() - time.monotonic()
