"""A disk of the server is nearly full or forecast to fill, or an alert says so and one thing fills it."""

from collections.abc import Iterator

from diagnosis.causes.findings import FAILING_WRITES, Finding, cause
from diagnosis.causes.findings.forecast_advice import AVOID_ON_DISK, WAYS_TO_FREE, advice_on
from diagnosis.causes.findings.forecasts import forecast_steps, foreseen, with_forecasts
from diagnosis.fixes.fix import Fix, by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.resources.host import MountState
from diagnosis.tools.resources.space import ServerSpace, SpaceTaker
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.collectors.capacity.gauges import Resource
from monitor.collectors.relation_files import LARGE_OBJECTS, NOTABLE_BYTES
from monitor.collectors.sizes import LARGE_BYTES
from monitor.signals import Metric, error_signal
from profiler.baselines.forecasts import Forecast
from profiler.graph.seeds import SIZE_ASKED

WAL_SHARE = 0.25
"""Of the used space. With less, removing WAL would not be enough."""
MOST = 0.5


@cause(
    knowledge=(
        "The report says what takes or fills the space: a table, large objects, a query's temporary files or a logging "
        "setting. WAL usually piles up behind a replication slot or the archiver."
    ),
    signals=(error_signal("53100"), Metric.DISK_USED, Metric.WASTED_SHARE),
    steps=(
        Step("inspect_mount", ArtifactType.MOUNT, "See what uses its space.", Metric.DISK_USED),
        Step("sum_space", ArtifactType.METRIC, "See what takes the server's space, and what grows.", SIZE_ASKED),
        *forecast_steps(ArtifactType.MOUNT),
    ),
)
def find_full_disks(observations: Observations) -> Iterator[Finding]:
    return with_forecasts(_full_now(observations), observations, _full_soon, Resource.DISK)


def _full_soon(observations: Observations, forecast: Forecast, date: str) -> Finding:
    fix, avoid = advice_on(forecast)
    return foreseen(forecast, f"{forecast.artifact.name} is forecast to be full around {date}", (fix,), avoid)


def _full_now(observations: Observations) -> Iterator[Finding]:
    full = observations.all(MountState, Metric.DISK_USED)
    for found in full:
        mount, taker = found.mount, found.taker
        is_by_wal = "WAL" in mount.holds and found.contents.get("WAL", mount.used_bytes) >= WAL_SHARE * mount.used_bytes
        headline = f"{mount.path} is {units.percent(mount.used_ratio)} full"
        yield Finding(
            culprit=found.subject,
            database=None,
            via=found.subject,
            headline=headline,
            summary=found.summary,
            is_confirmed=True,
            impact=1.5 * FAILING_WRITES * observations.size.load_scale if found.is_about_to_fail else 3,
            fixes=(_fix(taker, found.largest),),
            avoid=AVOID_ON_DISK,
            variant="wal" if is_by_wal else "",
            # Where many things share the space, none is the reason, and the disk is no less full.
            explains=taker.share if taker and taker.share >= MOST else None,
            chain=(headline, *taker.clauses) if taker else (),
        )
    for space in () if full else observations.all(ServerSpace, SIZE_ASKED):
        if space.taker and (observations.description.unchecked or observations.description.user_report):
            yield from [*_unmeasured_disk(space, space.taker)] or _needless_wal(space)


def _needless_wal(space: ServerSpace) -> Iterator[Finding]:
    if (source := space.needless_wal) and (query := source.culprit):
        yield Finding(
            culprit=query,
            database=query.database,
            via=query,
            headline="A statement writes far more WAL than its rows need",
            summary=(
                f"No table is growing much, but the server writes {units.size(space.wal_bytes_per_second)} of WAL a "
                f"second, which its archive and backups must keep. {source.clause}."
            ),
            is_confirmed=False,
            impact=0.1,
            fixes=(by_hand(source.remedy, "a change in the application.", "much less WAL is written."),),
            avoid=AVOID_ON_DISK,
        )


def _unmeasured_disk(space: ServerSpace, taker: SpaceTaker) -> Iterator[Finding]:
    """Somebody says that it fills, and no full disk was seen. A large table that is not growing is just the data."""
    use, culprit = taker.use, taker.source or taker.use.table
    is_just_data = use.table and use.table.name != LARGE_OBJECTS and not taker.growth_seconds
    least_bytes = NOTABLE_BYTES if taker.source_text else LARGE_BYTES
    if culprit and not is_just_data and taker.share >= MOST and use.size_bytes >= least_bytes:
        yield Finding(
            culprit=culprit,
            database=culprit.database,
            via=culprit,
            headline=f"{units.size(use.size_bytes)} of disk space goes to {use.name}",
            summary=f"{space.summary} pgmedic has not seen a disk that is nearly full.",
            is_confirmed=False,
            impact=0.1,
            fixes=(_fix(taker, None),),
            avoid=AVOID_ON_DISK,
            variant="growth",
            explains=taker.share,
            chain=taker.clauses if taker.source_text else (),
        )


def _fix(taker: SpaceTaker | None, largest: str | None) -> Fix:
    title = WAYS_TO_FREE.get(
        taker.use.name if taker else largest or "", "enlarge the disk, or pause the largest writes"
    )
    table = taker.use.table if taker else None
    if taker and taker.remedy:
        title = f"enlarge the disk if it is about to fill. Then {taker.remedy}"
    elif taker and taker.source and taker.source.type is ArtifactType.SETTING:
        quieten = f"make {taker.source.name} log less"
        title = f"{quieten}, then {title}" if taker.growth_seconds else f"{title}; then {quieten}"
    elif table and table.name == LARGE_OBJECTS:
        title = (
            f"enlarge the disk. Then list the large objects of database {table.database} that no row refers to, with "
            "vacuumlo --dry-run: deleting a row does not delete its large object"
        )
    elif table and taker and taker.growth_seconds:
        title = f"enlarge the disk, or pause the writes to {table.name}"
    elif table:
        title = f"enlarge the disk, or ask the owner of {table.name} what can be archived or moved to another disk"
    is_of_a_query = taker and taker.use.kind == "temporary files"
    cost = "that statement fails." if is_of_a_query else "the price of more disk, or the loss of what you remove."
    return by_hand(title, cost, "there is room for writes.")
