from monitor.alerting.rules import Rule, RuleEngine
from monitor.artifacts import session_artifact
from monitor.signals import Metric, Reading

RULE = Rule("Queue", Metric.LOCK_QUEUE, "stuck", above=3, hold=10, resolve_after=5)


def feed(engine, values_by_second):
    return [
        (second, alert.status)
        for second, value in values_by_second.items()
        for alert in engine.observe([Metric.LOCK_QUEUE], [Reading(Metric.LOCK_QUEUE, value)], second)
    ]


def test_a_rule_fires_once_after_its_for_and_resolves_after_a_quiet_spell():
    readings = {0: 9, 9: 9, 10: 9, 11: 9, 12: 0, 14: 9, 15: 0, 19: 0, 20: 0, 21: 0}

    assert feed(RuleEngine("prod", [RULE]), readings) == [(10, "firing"), (20, "resolved")]


def test_a_rule_with_no_for_fires_on_the_first_reading_however_its_time_is_rounded():
    rule = Rule("Queue", Metric.LOCK_QUEUE, "stuck", above=3, hold=0)

    for now in (1_800_000_000.0000002, 1_800_000_000.0000007):
        assert feed(RuleEngine("prod", [rule]), {now: 9}) == [(now, "firing")]


def test_a_dip_starts_the_wait_again():
    assert feed(RuleEngine("prod", [RULE]), {0: 9, 8: 0, 9: 9, 18: 9, 19: 9}) == [(19, "firing")]


def test_what_could_not_be_measured_resolves_nothing():
    engine = RuleEngine("prod", [RULE])
    feed(engine, {0: 9, 10: 9})

    assert [engine.observe([Metric.SERVER_UP], [], second) for second in (20, 90)] == [[], []]
    assert len(engine.firing()) == 1


def test_each_object_has_an_alert_of_its_own():
    engine, readings = RuleEngine("prod", [RULE]), [Reading(Metric.LOCK_QUEUE, 9, session_artifact(n)) for n in (7, 8)]
    engine.observe([Metric.LOCK_QUEUE], readings, 0)

    alerts = engine.observe([Metric.LOCK_QUEUE], readings, 10)

    assert [alert.labels["object"] for alert in alerts] == ["session:7", "session:8"]


def test_an_alert_left_firing_by_an_earlier_process_is_resolved():
    earlier, later = RuleEngine("prod", [RULE]), RuleEngine("prod", [RULE])
    feed(earlier, {0: 9, 10: 9})
    later.resume(earlier.firing())

    assert feed(later, {20: 9, 30: 0, 35: 0}) == [(35, "resolved")]
