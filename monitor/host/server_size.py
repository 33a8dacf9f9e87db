"""How large the server is, for the thresholds that depend on that."""

from dataclasses import dataclass

from monitor.history.store import History
from monitor.host.samples import HOST

PAGE_BYTES = 8192
BASE_CORES = 16
"""Load thresholds are stated for a server of up to this many cores. Less load is too little to hurt on any server."""
DEFAULT_BUFFER_BYTES, DEFAULT_MAX_WAL_BYTES = 2**27, 2**30
"""PostgreSQL's defaults for shared_buffers and max_wal_size."""
BUFFER_BYTES_PER_CORE = 2**30
"""Hosted servers usually have 4 GB or more for each core, and give a quarter of it to shared_buffers."""


@dataclass(frozen=True)
class ServerSize:
    cores: float = BASE_CORES
    """Where the host cannot be seen, an estimate that errs on the large side, so that ordinary load raises no alert."""
    memory_bytes: int | None = None
    """None where the host cannot be seen."""
    buffer_bytes: int = DEFAULT_BUFFER_BYTES
    max_wal_bytes: int = DEFAULT_MAX_WAL_BYTES

    @classmethod
    def read(cls, history: History, at: float) -> "ServerSize":
        buffers = int(history.setting("shared_buffers", at) or 0) * PAGE_BYTES or DEFAULT_BUFFER_BYTES
        max_wal = int(history.setting("max_wal_size", at) or 0) * 2**20 or DEFAULT_MAX_WAL_BYTES
        if seen := history.latest(HOST, at):
            return cls(seen[1].cores, seen[1].memory_bytes, buffers, max_wal)
        return cls(max(BASE_CORES, buffers / BUFFER_BYTES_PER_CORE), None, buffers, max_wal)

    @property
    def load_scale(self) -> float:
        """The factor for a threshold on load, or on a rate of work: 1 up to 16 cores, and 4 at 64."""
        return max(1, self.cores / BASE_CORES)

    @property
    def wal_scale(self) -> float:
        """The factor for a threshold on bytes of WAL: 1 up to the default max_wal_size."""
        return max(1, self.max_wal_bytes / DEFAULT_MAX_WAL_BYTES)
