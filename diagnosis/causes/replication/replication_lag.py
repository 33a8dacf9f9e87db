"""A standby is falling behind its primary."""

import re
from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings import Finding, advice, cause
from diagnosis.causes.findings.members import RESUME_WITH_CARE, traced_to_consumer, traced_to_stage, with_higher_setting
from diagnosis.causes.findings.unconfirmed_changes import HAVE_IT_CONFIRM, UNCONFIRMED
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.errors.repeated_errors import repeated_errors
from diagnosis.tools.observations import Observations
from diagnosis.tools.replication.cut_off import CutOff
from diagnosis.tools.replication.lag import TooLowSetting
from diagnosis.tools.replication.standbys import ReplicationProgress
from monitor import units
from monitor.artifacts import ArtifactType, setting_artifact
from monitor.collectors.wal import CUT_OFF
from monitor.signals import Metric
from profiler.graph.recurring_errors import REPLICATION_TIMEOUT

MIN_SECONDS = 3
"""A standby that keeps up is behind by milliseconds."""
MIN_BYTES = 2**26
"""Four WAL segments, for each GB of max_wal_size."""
_LAG = (Metric.REPLICATION_DELAY, Metric.REPLICATION_LAG)
_RECEIVER_ERRORS = (
    (
        "has already been removed",
        "its upstream has removed the WAL that it needs next",
        "set a restore_command that fetches that WAL from an archive, or clone it again. Then give it a slot",
    ),
    (
        "replication slot .* does not exist",
        "its upstream has no slot of that name",
        "correct primary_slot_name, or create that slot on its upstream",
    ),
    (
        "replication slot",
        "its slot cannot be used",
        "see in pg_replication_slots upstream who has it, or why it is lost",
    ),
    (
        "password",
        "its upstream rejects its password",
        "put the role's current password in primary_conninfo or its passfile, and reload",
    ),
    (
        "pg_hba.conf",
        "its upstream does not admit it",
        "have its host added to the upstream's pg_hba.conf, for replication",
    ),
    (
        "timeline|identifier differs",
        "its history is not that of its upstream",
        "check that primary_conninfo names the right server. If it does, run pg_rewind, or clone it again",
    ),
    (
        "could not connect",
        "it cannot connect to its upstream",
        "correct what that error names: primary_conninfo, the network, or the upstream's pg_hba.conf",
    ),
)


@cause(
    knowledge=(
        "Replica lag is WAL that has been written and not yet replayed. An idle primary causes none, however old the "
        "last replayed transaction is."
    ),
    signals=(Metric.WAL_BYTES, Metric.REPLICATION_DELAY),
    steps=tuple(
        Step("inspect_follower", ArtifactType.STANDBY, "See whether sending or replay lags.", metric) for metric in _LAG
    ),
)
def find_lag(observations: Observations) -> Iterator[Finding]:
    yield from _cut_off(observations)
    for found in observations.all(ReplicationProgress, *_LAG):
        standby = found.follower
        is_near = standby.behind_bytes < MIN_BYTES * observations.size.wal_scale
        if standby.delay < MIN_SECONDS and (is_near or found.gained_bytes > 0):
            yield advice(found.subject, f"{found.summary} It has caught up, or is about to.")
            continue
        finding = Finding(
            culprit=found.subject,
            database=None,
            via=found.subject,
            headline=f"The standby {standby.name} is {units.duration(standby.delay)} behind",
            summary=found.summary,
            is_confirmed=True,
            impact=1,
            fixes=(
                by_hand(
                    _fix_title(found), "the standby serves old data until it has caught up.", "the lag falls steadily."
                ),
            ),
            avoid="promote it or drop its slot; it is missing the newest data.",
            chain=UNCONFIRMED if found.never_confirms else (),
        )
        if found.too_low:
            yield replace(_paused_for(finding, found.too_low), is_local=True)
        elif found.is_this_server and standby.state == CUT_OFF and (upstream := _upstream_if_down(observations)):
            fix = by_hand(f"find out why {upstream} does not answer", "none.", "it catches up once it has a primary.")
            yield replace(
                finding, chain=("it receives no WAL", f"{upstream} does not answer"), fixes=(fix,), avoid=None
            )
        elif found.cut_off:
            yield _without_upstream(finding, found.cut_off)
        elif found.consumer:
            yield traced_to_consumer(finding, found.consumer, f"{standby.name} is behind")
        elif found.stage and (found.stage.member or found.stage.stage != "replay" or not found.is_moving):
            yield traced_to_stage(finding, found.stage)
        else:
            yield replace(finding, is_local="pause" in standby.state or standby.state == "RecoveryApplyDelay")


def _without_upstream(lag: Finding, cut_off: CutOff) -> Finding:
    there, (usual,) = f"on {cut_off.member}, " if cut_off.member else "", lag.fixes
    known = ((reason, title) for words, reason, title in _RECEIVER_ERRORS if re.search(words, cut_off.said or ""))
    reason, title = next(known, ("", "check the network to its upstream, and the WAL receiver in the standby's log"))
    return replace(
        lag,
        chain=("it receives no WAL", reason) if reason else (),
        fixes=(by_hand(there + title, usual.cost, usual.expect),),
        elsewhere=((cut_off.member, cut_off.as_member),) if cut_off.member and cut_off.as_member else (),
    )


def _upstream_if_down(observations: Observations) -> str | None:
    if (cluster := observations.description.cluster) is None or cluster.failover:
        return None
    upstream = cluster.member(cluster.upstream_of(observations.description.target))
    return upstream.name if upstream and upstream.is_down else None


def _cut_off(observations: Observations) -> Iterator[Finding]:
    """Why the client is silent cannot be seen from here."""
    for error in repeated_errors(observations):
        if error.entry.message == REPLICATION_TIMEOUT and (found := error.explanation):
            yield Finding(
                culprit=error.named.artifact,
                database=None,
                via=error.named.artifact,
                headline="A standby or subscriber is cut off again and again",
                summary=error.summary,
                is_confirmed=False,
                impact=1,
                fixes=tuple(by_hand(one.title, one.cost, "it stays connected.") for one in found.remedies),
                avoid="drop its slot; it would have to be rebuilt.",
                chain=found.chain,
                variant="cut_off",
            )


def _paused_for(lag: Finding, setting: TooLowSetting) -> Finding:
    return replace(
        with_higher_setting(lag, setting, "on this standby"),
        culprit=setting_artifact(setting.name),
        chain=(
            "replay has paused itself",
            f"{setting.name} is {setting.here} here, and {setting.on_primary} on the primary",
        ),
    )


def _fix_title(found: ReplicationProgress) -> str:
    standby = found.follower
    if found.never_confirms:
        return HAVE_IT_CONFIRM
    if "pause" in standby.state:
        return RESUME_WITH_CARE
    if standby.state == "RecoveryApplyDelay":
        return "lower recovery_min_apply_delay, unless this standby is meant to be delayed"
    if (standby.received or 0) - standby.position < standby.behind_bytes / 2:
        return "check the network between the servers, and the WAL receiver in the standby's log"
    if found.is_moving:
        return "write less on the primary, or give the standby faster disks"
    return "on the standby, check whether replay is paused, delayed, or waiting for a long query"
