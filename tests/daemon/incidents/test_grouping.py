from datetime import UTC, datetime, timedelta

import pytest

from daemon.incidents.grouping import group
from daemon.incidents.problems import Problem
from diagnosis.causes.findings import Finding
from diagnosis.search.root_causes import Cause
from monitor.alerting.alerts import parse_body
from monitor.artifacts import Artifact, ArtifactType
from monitor.signals import Metric
from profiler.symptoms.detection import Symptom
from reports.events import Event
from reports.incident import Incident
from tests import stored_incidents
from tests.harness import alert_body

NOW = datetime.now(UTC)


def problem(kind, type, name, rule, metric, *, is_current=True):
    culprit = Artifact(type, name, "shop")
    finding = Finding(
        culprit=culprit, database="shop", via=culprit, headline="", summary="", is_confirmed=True, impact=1
    )
    symptom = Symptom(rule, "", metric, culprit, 1, 0, 0)
    return Problem([Cause(kind, finding, (culprit,), is_current, frozenset([culprit]))], [symptom])


def slow(**options):
    return problem("large_fetch", ArtifactType.QUERY, "7", "SlowQueries", Metric.SLOW_STATEMENT_LOAD, **options)


SEQUENCE = problem("sequence_exhaustion", ArtifactType.SEQUENCE, "public.s", "SequenceNearLimit", Metric.SEQUENCE_USED)


def incident_with(found, *events):
    (cause,) = found.causes
    record = stored_incidents.cause(kind=cause.kind, symptoms=found.symptoms)
    incident = Incident(
        id="1", target="prod", opened_at=NOW, causes=[record.model_copy(update={"culprit": cause.finding.culprit})]
    )
    incident.add(Event(type="finding", cause=1), Event(type="diagnosis", outcome="diagnosed"), *events)
    return incident


def grouped(name, problems, *others, starts_at=NOW, **labels):
    alerts = parse_body(alert_body(name, starts_at, **labels))
    return group(Incident(id="2", target="prod", opened_at=NOW, alerts=alerts), alerts, problems, others)


def home_of(groups):
    (home,) = [one for one in groups if one.alerts]
    return home.incident.id


@pytest.mark.parametrize(
    ("name", "labels", "joins"),
    [
        ("HighLatency", {}, True),
        ("HostHighCpuLoad", {}, True),
        ("PostgresqlSlowQueries", {"datname": "shop"}, True),
        ("PostgresqlSlowQueries", {"datname": "billing"}, False),
        ("WidgetsLow", {"queryid": "7"}, True),
        ("HighLatency", {"queryid": "8"}, False),
        ("WidgetsLow", {}, False),
        ("HostOutOfDiskSpace", {}, False),
        ("RAIDDegraded", {}, False),
        ("RedisLatencyHigh", {}, False),
    ],
)
def test_an_outside_alert_joins_only_a_cause_that_bears_on_it(name, labels, joins):
    assert home_of(grouped(name, [slow()], incident_with(slow()), **labels)) == ("1" if joins else "2")


def test_a_limit_that_is_near_explains_no_latency():
    assert home_of(grouped("HighLatency", [SEQUENCE], incident_with(SEQUENCE))) == "2"


@pytest.mark.parametrize("name", ["WidgetsLow", "HighLatency"])
def test_one_vague_alert_does_not_merge_two_problems(name):
    groups = grouped(name, [slow(), SEQUENCE])

    assert [([cause.kind for cause in one.causes], len(one.alerts)) for one in groups] == [
        (["sequence_exhaustion"], 0),
        (["large_fetch"], 1),
    ]


@pytest.mark.parametrize(("seconds_after_the_end", "home"), [(-60, "1"), (90, "2")])
def test_an_incident_that_has_ended_takes_only_alerts_that_began_before(seconds_after_the_end, home):
    ended = incident_with(slow(), Event(type="end", at=NOW - timedelta(seconds=seconds_after_the_end)))

    assert home_of(grouped("CheckoutErrors5xx", [slow(is_current=False)], ended)) == home


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_cause_that_comes_back_is_recorded_again(has_ended):
    still_open = incident_with(slow(), *[Event(type="cause_end", cause=1)] * has_ended)

    joined, _ = grouped("HighLatency", [slow()], still_open)

    assert (joined.incident.id, joined.has_new_cause) == ("1", has_ended)
