"""The critical alerts of an incident that its causes give no reason to think explained."""

from profiler.symptoms.alert_topics import metrics_named_by
from reports.incident import Incident


def stray_alerts(incident: Incident) -> list[str]:
    """Alerts share an incident for coming at the same time, which two troubles can do by chance."""
    evidence = {step for cause in incident.causes if cause.rejection is None for step in cause.evidence}
    measured = {symptom.metric for symptom in incident.description.symptoms} if incident.description else set()
    first_outside = next((alert.name for alert in incident.alerts if not alert.is_own), None)
    strays = []
    for alert in incident.alerts:
        if alert.severity != "critical" or alert.status != "firing":
            continue
        if alert.is_own:
            is_explained = not evidence.isdisjoint([f"alert:{alert.name}", alert.labels.get("object")])
        elif topic := metrics_named_by(alert.name):
            is_explained = not measured.isdisjoint(topic)
        else:
            is_explained = alert.name == first_outside
        strays += [] if is_explained else [alert.name]
    return list(dict.fromkeys(strays))
