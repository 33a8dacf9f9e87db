"""Stores the posts that arrive during one sync to disk with a single further sync."""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from daemon.store.incidents import IncidentStore
from monitor.alerting.alerts import Alert


@dataclass
class _Post:
    alerts: Sequence[tuple[str, Alert]]
    incidents: list[str] | None = None
    """Set once it is on disk."""


class Intake:
    def __init__(self, store: IncidentStore, debounce: float) -> None:
        self._store, self._debounce = store, debounce
        self._turn, self._waiting = threading.Lock(), deque[_Post]()

    def receive(self, alerts: Sequence[tuple[str, Alert]]) -> list[str]:
        """As the store's own. Where a shared commit fails, each post tries alone, and so fails only for itself."""
        self._waiting.append(post := _Post(alerts))
        with self._turn:
            if post.incidents is None:
                posts = [self._waiting.popleft() for _ in range(len(self._waiting))]
                if len(posts) > 1:
                    with suppress(Exception):
                        self._commit(posts)
            if post.incidents is None:
                self._commit([post])
        assert post.incidents is not None
        return post.incidents

    def _commit(self, posts: list[_Post]) -> None:
        with self._store.file.write():
            filed = [self._store.receive(post.alerts, self._debounce) for post in posts]
        for post, incidents in zip(posts, filed, strict=True):
            post.incidents = incidents
