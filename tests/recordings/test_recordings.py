"""Every fault, replayed from its recording through the real search and causes."""

import tomllib
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from daemon.replay.episodes.scoring import GROUNDED_RECALL
from daemon.replay.fault import all_faults
from diagnosis.causes.findings import cause_kinds
from monitor.alerting.rules import DEFAULT_RULES
from reports.markdown import render_report
from tests.harness import assert_grounded
from tests.recordings.files import Recording, faults_to_record, path_of, recorded_names

EXPECTED_FAILURES = tomllib.loads(Path(__file__).with_name("expected_failures.toml").read_text())


def for_each(names, table=None):
    """With the expected failures in the test's own table and in the one given. Each must be one of the names."""

    def parametrize(test):
        reasons = EXPECTED_FAILURES.get(table, {}) | EXPECTED_FAILURES.get(test.__name__.removeprefix("test_"), {})
        assert set(reasons) <= set(names), f"{test.__name__} has no case {set(reasons) - set(names)}"
        marks = {
            name: pytest.mark.xfail(reason=why, raises=AssertionError, strict=True) for name, why in reasons.items()
        }
        return pytest.mark.parametrize("name", [pytest.param(name, marks=marks.get(name, ())) for name in names])(test)

    return parametrize


def assert_right_answer(name, agent):
    recording = Recording.read(name)
    with TemporaryDirectory() as folder:
        incident = recording.diagnose(agent, Path(folder))

    assert (answer := recording.answer_in(incident)) == recording.right_answer, f"It answers {answer}."
    assert_grounded(incident, recording.observed["home_database"])
    if recording.fault.is_harmless:
        # The alert's name says nothing that could be measured, so with no symptom it is "unexplained".
        assert incident.status == "healthy" or (incident.status, incident.description.symptoms) == ("unexplained", ())
    else:
        reference = {*recording.path, incident.causes[0].object}
        assert incident.status == "diagnosed"
        assert len(reference & set(incident.inspected)) >= GROUNDED_RECALL * len(reference)
        if not incident.advice:  # Advice is how a symptom is found to be harmless.
            unexplained = set(incident.description.symptoms) - set(incident.causes[0].symptoms)
            assert not unexplained, "Each of these would open another incident for the same fault."


@for_each(recorded_names())
def test_search_gives_the_right_answer(name):
    assert_right_answer(name, "search")


@for_each([name for name in recorded_names() if all_faults()[name].is_harmless])
def test_running_every_tool_raises_no_false_alarm(name):
    assert_right_answer(name, "every_tool")


SAID = {
    "incidents_14/unknown/kept_backups_leave_no_room_for_wal": "The command says: No space left on device",
    "incidents_14/unknown/root_takes_over_the_stanzas_info_files": "The command says: Permission denied",
    "incidents_14/unknown/primary_outgrows_a_standbys_connection_limit": "set max_connections to",
    "incidents_14/unknown/slow_search_takes_every_pooled_backend": "of a pool.",
    "incidents_14/unknown/retired_workers_fill_the_poolers_client_slots": "The application with most clients is",
    "incidents_14/unknown/default_cpu_limit_lands_on_the_pod": "**Do now:** raise the CPU limit",
    "incidents_15/unknown/backup_tool_left_stopped": "pgbackrest start",
    "incidents_15/unknown/standby_returns_after_its_wal_is_gone": "has removed the WAL that it needs next",
    "incidents_15/unknown/pooler_keeps_a_rotated_password": "check its password in auth_file",
    "incidents_15/unknown/pooler_leads_writers_to_a_standby": "of the same cluster, shows ErrorStorm",
    "incidents_15/unknown/read_only_default_sticks_to_pooled_backends": "RECONNECT",
    "incidents_16/unknown/compression_makes_the_archiver_fall_behind": "archived more slowly than it is written",
    "incidents_16/unknown/dump_through_the_pooler_empties_the_search_path": "**Do now:** run RECONNECT",
    "incidents_16/unknown/pooler_closes_the_connections_of_resting_jobs": "client_idle_timeout",
    "incidents_16/unknown/pooler_runs_out_of_file_descriptors": "LimitNOFILE",
    "incidents_16/unknown/standby_has_the_wrong_replication_password": "its upstream rejects its password",
    "incidents_16/unknown/standbys_slot_is_dropped_while_it_is_down": "its upstream has no slot of that name",
    "incidents_16/unknown/stanza_belongs_to_the_previous_installation": "stanza-upgrade",
    "incidents_16/unknown/statement_logging_fills_the_data_volume": "make log_statement log less",
}


@for_each(list(SAID))
def test_first_screen_tells_what_the_object_does_not(name, tmp_path):
    incident = Recording.read(name).diagnose("search", tmp_path)

    assert SAID[name] in " ".join([render_report(incident).partition("\n## ")[0], *incident.description.unchecked])


@pytest.mark.slow
@for_each([name for name in recorded_names() if not all_faults()[name].is_harmless], "search_gives_the_right_answer")
def test_running_every_tool_gives_the_right_answer(name):
    assert_right_answer(name, "every_tool")


@for_each(faults_to_record())
def test_fault_is_recorded(name):
    assert path_of(name).exists(), f"Run: python -m tests.recordings {name}"


@for_each(sorted({kind.name for kind in cause_kinds()}))
def test_kind_is_found_in_a_recording(name, tmp_path_factory):
    recordings = (Recording.read(one) for one in recorded_names() if name in all_faults()[one].kinds)
    incidents = ((one, one.diagnose("search", tmp_path_factory.mktemp("history"))) for one in recordings)

    assert any(
        [(cause.kind, cause.object in one.objects) for cause in incident.causes] == [(name, True)]
        for one, incident in incidents
    )


@cache
def rules_that_held():
    return {rule for name in recorded_names() for rule in Recording.read(name).observed["rules"]}


@pytest.mark.slow
@for_each([rule.name for rule in DEFAULT_RULES])
def test_default_rule_holds_in_a_recording(name):
    assert name in rules_that_held()
