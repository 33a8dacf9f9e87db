"""WAL fills max_wal_size so fast that checkpoints follow on each other."""

import math
from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings import CauseKind, Finding, advice
from diagnosis.causes.findings.setting_fixes import setting_fix, tuning_server
from diagnosis.fixes.actions.settings import WAL_SHARE_OF_FREE, SizeRange
from diagnosis.fixes.fix import Fix, by_hand
from diagnosis.fixes.measures import CheckpointsSpread
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.replication.wal import DEFAULT_BUDGET_BYTES, Checkpoints
from monitor import units
from monitor.artifacts import ArtifactType, setting_artifact
from monitor.config import Manager
from monitor.signals import Metric

TOO_CLOSE_SECONDS, WANTED_SECONDS = 30, 300
_WRITERS = ("large_insert", "many_inserts", "many_deletes", "redundant_indexes")

CHUNK = Chunk(
    name="checkpoint storm",
    content="After each checkpoint, every page is written to WAL whole again, which brings the next one nearer still.",
    metrics=(Metric.CHECKPOINT_BUFFERS, Metric.WAL_BYTES),
    steps=(
        Step("inspect_checkpoints", ArtifactType.METRIC, "See what forces them.", Metric.FORCED_CHECKPOINTS),
        Step(
            "inspect_checkpoints", ArtifactType.METRIC, "See whether the WAL forces checkpoints.", Metric.WAL_TURNOVER
        ),
    ),
)


def find_storms(observations: Observations) -> Iterator[Finding]:
    for found in (found for found in observations.all(Checkpoints) if not found.by_statement):
        is_small, seen = found.budget_bytes < DEFAULT_BUDGET_BYTES, max(found.forced, found.warned)
        # With none seen in the window, the spacing is only reckoned from the WAL, and must leave no doubt.
        too_close = TOO_CLOSE_SECONDS if found.forced else TOO_CLOSE_SECONDS / 2
        is_close = found.spacing < too_close or (found.forced >= 3 and found.spacing < WANTED_SECONDS)
        if not is_close or seen < (1 if is_small else 2):
            if found.forced:
                yield advice(found.subject, f"{found.summary} That is no storm.")
            continue
        setting = setting_artifact("max_wal_size")
        yield Finding(
            culprit=setting,
            database=None,
            via=setting,
            headline="Checkpoints are forced again and again",
            summary=found.summary,
            is_confirmed=True,
            impact=1,
            fixes=(_raise_budget(found, observations.target.managed_by),),
            avoid="switch off full_page_writes; a crash could then corrupt pages.",
            victims=frozenset(
                s.artifact for s in observations.window.workload if s.wal_bytes and is_small and not s.is_wasteful
            ),
            explains=(*_WRITERS[:3], "commit_contention", "small_buffers"),
            effect_of=("redundant_indexes",) if is_small else _WRITERS,
        )


def _raise_budget(found: Checkpoints, manager: Manager) -> Fix:
    wanted = max(DEFAULT_BUDGET_BYTES, found.budget_bytes * WANTED_SECONDS / found.spacing)
    room = 2 * wanted if found.free_bytes is None else min(2 * wanted, found.free_bytes * WAL_SHARE_OF_FREE)
    # Powers of two, so that the offer stays the same while the load wavers.
    high = 2 ** (max(1, int(room / 2**20)).bit_length() - 1)
    if high * 2**20 < 2 * found.budget_bytes:
        return by_hand("make room on the WAL's disk, and then raise max_wal_size", "more disk.", "fewer checkpoints.")
    estimate = min(high, 2 ** math.ceil(math.log2(wanted / 2**20)))
    fix = setting_fix(
        tuning_server(found.setting, SizeRange(estimate=estimate, low=estimate, high=high, per_megabyte=1)),
        found.setting,
        manager,
        f"raise max_wal_size to {units.size(estimate * 2**20)}",
        f"the WAL takes up to {units.size(high * 2**20)} of disk, and recovery from a crash takes longer.",
        "checkpoints come minutes apart, and less WAL is written.",
    )
    fix = replace(fix, measure=CheckpointsSpread(wal_between=found.wal_between, diagnosed_spacing=found.spacing))
    return fix.as_advice("it cannot see how much room the disk has") if found.free_bytes is None else fix


KIND = CauseKind("checkpoint_storm", CHUNK, (Checkpoints,), find_storms)
