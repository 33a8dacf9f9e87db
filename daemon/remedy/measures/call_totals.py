"""A running total of one statement's calls."""

from dataclasses import dataclass, field

from monitor import units
from monitor.host.server_size import PAGE_BYTES


@dataclass
class CallTotals:
    """Calls as pg_stat_statements counted them or, without that, as idle sessions showed their last one."""

    span: float = 0
    counted_calls: float = 0
    counted_seconds: float = 0
    blocks: float = 0
    temp_blocks: float = 0
    sampled: dict[tuple[int, float | None], float] = field(default_factory=dict)
    running: list[float] = field(default_factory=list)

    @property
    def calls(self) -> float:
        return self.counted_calls or len(self.sampled)

    @property
    def latency(self) -> float:
        """Calls that have not ended count for as long as they have run, or the slowest would be left out."""
        finished = self.counted_seconds if self.counted_calls else sum(self.sampled.values())
        return (finished + sum(self.running)) / self.calls if self.calls else max(self.running, default=0)

    def per_call(self, total: float) -> float:
        return total / self.counted_calls if self.counted_calls else 0

    def __str__(self) -> str:
        if not self.calls:
            return f"{units.duration(self.latency)} and still running" if self.running else "no calls"
        spilled = units.size(PAGE_BYTES * self.per_call(self.temp_blocks))
        spill = f", writing {spilled} of temporary files" if self.temp_blocks else ""
        return f"{units.duration(self.latency)} a call{spill} ({units.counted(self.calls, 'call')})"
