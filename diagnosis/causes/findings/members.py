"""Findings that lead to another member of the cluster. Their fixes are manual: a fix runs only on its own server."""

import re
from dataclasses import replace

from diagnosis.causes.findings import Finding
from diagnosis.causes.findings.subscription_fixes import subscription_fix
from diagnosis.fixes.fix import Fix, by_hand
from diagnosis.tools.replication.consumers import FarConsumer
from diagnosis.tools.replication.lag import LagStage, TooLowSetting
from diagnosis.tools.replication.members import MemberSession

RESUME_WITH_CARE = (
    "read the log to see why replay is paused. If it paused itself, for a setting or at a recovery target, resuming "
    "would shut it down or promote it. Only if a person paused it, run pg_wal_replay_resume()"
)


def ending_elsewhere(session: MemberSession, expect: str, *, others: int = 0) -> Fix:
    """The SQL does nothing on a primary, or to another session that has the pid."""
    if session.protection:
        return by_hand(f"let {session.who} finish", f"none; it is {session.protection}.", expect)
    same = f"pid = {session.pid} AND floor(extract(epoch FROM backend_start)) = {int(session.started_at or 0)}"
    sql = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {same} AND pg_is_in_recovery()"
    more = f", and then the {others} more with the same backend_xmin" if others else ""
    title = f"on {session.member}, end {session.client} (pid {session.pid} there){more}"
    return by_hand(title, "its client is disconnected.", expect, sql)


def traced_to_consumer(finding: Finding, consumer: FarConsumer, symptom: str) -> Finding:
    """The subscriber's SQL is left out, since the report would seem to mean it for this server."""
    member, found, expect = consumer.link.follower, consumer.subscription, finding.fixes[0].expect

    def from_afar(words: str) -> str:
        """They were written for the subscriber's own report."""
        return re.sub(r" here\b| this server\b", lambda it: f" on {member}" if "here" in it[0] else f" {member}", words)

    if found is None:
        fix = by_hand(f"bring {member} back, or ask its owner whether it is retired", finding.fixes[0].cost, expect)
    elif found.state.trouble is None:
        title = f"ask who disabled the subscription {found.subject.name} on {member}, and enable it there or retire it"
        fix = by_hand(title, "a subscription that is retired has to copy its tables again.", expect)
    else:
        own = subscription_fix(found, None)
        fix = by_hand(f"for the subscription on {member}, {from_afar(own.title)}", from_afar(own.cost), own.expect)
    fixes = (fix,) if consumer.link.is_proved else (fix, *finding.fixes)
    return replace(finding, chain=(symptom, *map(from_afar, consumer.chain)), fixes=fixes)


def with_higher_setting(lag: Finding, low: TooLowSetting, where: str) -> Finding:
    title = f"{where}, set {low.name} to {low.on_primary} or more, and restart it"
    alter = f"ALTER SYSTEM SET {low.name} = {low.on_primary}"
    fix = by_hand(title, "its clients are disconnected.", "the lag falls steadily.", alter)
    return replace(lag, fixes=(fix,), avoid="run pg_wal_replay_resume(); the standby would shut down.")


def traced_to_stage(finding: Finding, stage: LagStage) -> Finding:
    there, (usual, *_) = f"on {stage.member or 'the standby'}", finding.fixes
    titles = {
        "sending": "look at the WAL sender on the primary: whether it gets CPU, and how fast it reads pg_wal",
        "network": "check the bandwidth and the packet loss between the servers, and that the WAL receiver runs",
        "writing": f"{there}, check the disk that holds pg_wal, and what else writes to it",
        "network_or_writing": "check the network and the standby's disk; make the standby a target to learn which",
        "replay": f"{there}, check whether replay is paused, delayed, or waiting for a long query",
        "paused": f"{there}, {RESUME_WITH_CARE}",
        "delayed": f"{there}, lower recovery_min_apply_delay, unless that standby is meant to be delayed",
        "conflict": f"{there}, end the queries that replay waits for, and set a limit in max_standby_streaming_delay",
        "slow": f"write less on the primary, or give the startup process {there} a faster disk and a free core",
    }
    fixes = [by_hand(titles[stage.reason or stage.stage], usual.cost, usual.expect)]
    if stage.too_low:
        finding = with_higher_setting(finding, stage.too_low, there)
        fixes = list(finding.fixes)
    if stage.blocker:
        fixes.insert(0, ending_elsewhere(stage.blocker, usual.expect))
    return replace(
        finding,
        chain=stage.chain,
        fixes=tuple(fixes),
        is_local=stage.reason in ("paused", "delayed", "conflict"),
        elsewhere=((stage.blocker.member, stage.blocker.statement),) if stage.blocker else (),
    )
