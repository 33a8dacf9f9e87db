"""WAL fills max_wal_size so fast that checkpoints follow on each other."""

from collections.abc import Iterator

from diagnosis.findings import CauseKind, Finding, advice
from diagnosis.fixes import Fix, by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.ledger import Ledger
from diagnosis.tools.replication.wal import DEFAULT_BUDGET_BYTES, Checkpoints
from monitor import units
from monitor.artifacts import ArtifactType, setting_artifact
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


def find_storms(ledger: Ledger) -> Iterator[Finding]:
    for found in (found for found in ledger.all(Checkpoints) if not found.by_statement):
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
            fixes=(_raise_budget(found),),
            avoid="switch off full_page_writes; a crash could then corrupt pages.",
            victims=frozenset(
                s.artifact for s in ledger.scene.window.workload if s.wal_bytes and is_small and not s.is_wasteful
            ),
            explains=(*_WRITERS[:3], "commit_contention", "small_buffers"),
            effect_of=("redundant_indexes",) if is_small else _WRITERS,
        )


def _raise_budget(found: Checkpoints) -> Fix:
    wanted = max(DEFAULT_BUDGET_BYTES, found.budget_bytes * WANTED_SECONDS / found.spacing)
    room = min(wanted, found.free_bytes / 2) if found.free_bytes is not None else wanted
    if room <= found.budget_bytes:
        return by_hand("make room on the WAL's disk, and then raise max_wal_size", "more disk.", "fewer checkpoints.")
    return by_hand(
        f"raise max_wal_size to {units.size(room)}",
        "the WAL takes that much disk, and recovery from a crash takes longer.",
        "checkpoints come minutes apart, and less WAL is written.",
        f"ALTER SYSTEM SET max_wal_size = '{room / 2**20:.0f}MB'",
        "SELECT pg_reload_conf()",
    )


KIND = CauseKind("checkpoint_storm", CHUNK, (Checkpoints,), find_storms)
