from contextlib import closing

import pytest

from monitor.artifacts import session_artifact
from monitor.config import HistoryConfig
from monitor.history.store import HistoryFile
from monitor.workload.sessions import SESSIONS, Lock, LockQueue, SessionSample
from profiler.window import Window

HOLDER = 7


@pytest.mark.parametrize(
    ("own_wait", "seconds_later", "others_wait", "blamed_for"),
    [(60, 1, 59, 1), (60, 30, 88, 30), (60, 30, 5, 5), (0.5, 1, 90, 89.5)],
    ids=["just got its lock", "has held it since", "later waiters", "a long holder that paused"],
)
def test_a_holder_is_not_blamed_for_the_time_that_it_waited_itself(
    tmp_path, own_wait, seconds_later, others_wait, blamed_for
):
    waiting = Lock(HOLDER, "accounts", "relation", 1, "AccessExclusiveLock", False, own_wait, None)
    queue = LockQueue(session_artifact(HOLDER), HOLDER, (8, 9), others_wait)
    with closing(HistoryFile(tmp_path / "history", HistoryConfig())) as file:
        history = file.of("prod")
        history.append(SESSIONS, 100, SessionSample(1, (), (), locks=(waiting,)))
        history.append(SESSIONS, 100 + seconds_later, SessionSample(1, (), (), queues=(queue,)))

        assert Window(history, 0, 200).queues[queue.holder].last.seconds == blamed_for
