"""Whole episodes: a real fault, the real service, and the right answer with nothing beside it."""

import pytest

from daemon.replay.tasks.suites import task_named
from diagnosis.causes.findings import cause_kinds
from monitor.alerting.rules import DEFAULT_RULES
from monitor.signals import DATA_METRICS
from tests.daemon.replay.runs import ALONE, blamed, replay, task_file

# Each with the default rule that it must bring to hold, unless it is too mild to page anybody.
FAULTS = {
    "core/archive_failure/destination_turned_read_only": "ArchiverStuck",
    "core/bad_setting/role_without_index_scans": "SlowQueries",
    "core/blocking_session/prepared_and_never_committed": "LockQueue",
    "core/chatty_queries/lazy_loading_of_each_parent": "ChattyQueries",
    "core/checkpoint_storm/lowered_under_steady_updates": "CheckpointStorm",
    "core/commit_contention/every_commit_waits_for_a_standby": "CommitContention",
    "core/connection_exhaustion/leak_of_idle_connections": "ConnectionsNearLimit",
    "core/connection_exhaustion/pool_larger_than_its_role_allows": "ConnectionQuotaNearLimit",
    "core/correlated_subquery/running_total_in_a_view": "SlowQueries",
    "core/deadlock/transfers_in_both_directions": "Deadlocks",
    "core/disk_full/table_outgrows_its_tablespace": "DiskNearFull",
    "core/error_storm/grant_lost": "ErrorStorm",
    "core/external_load/one_process_with_many_threads": "OutsideLoad",
    "core/failover/promoted_after_a_crash": "Failover",
    "core/invalid_index/replacement_timed_out": "SlowQueries",
    "core/invalid_index/one_partition_failed": "SlowQueries",
    "core/large_fetch/crawler_reaches_the_last_pages": "SlowQueries",
    "core/large_insert/generated_wide_rows": "WriteFlood",
    "core/many_deletes/cascading_purge_that_starts_over": "WriteFlood",
    "core/many_inserts/import_row_by_row_in_transactions": "WriteFlood",
    "core/missing_index/newest_partition_left_out": "SlowQueries",
    "core/connection_churn/a_connection_for_every_request": "ConnectionChurn",
    "core/sync_replication_wait/commits_wait_for_a_standby_that_is_gone": "SessionsStalled",
    "core/plan_regression/driver_begins_to_prepare": "SlowQueries",
    "core/poor_join/forgotten_condition": "SlowQueries",
    "core/recovery_conflict/vacuum_removes_rows_that_reports_need": "RecoveryConflicts",
    "core/redundant_indexes/one_on_every_column": None,
    "core/replication_lag/replay_paused_on_one_of_two": "ReplicationLag",
    "core/row_contention/total_kept_by_a_trigger": "RowContention",
    "core/sequence_exhaustion/key_widened_but_not_its_reference": "SequenceNearLimit",
    "core/server_down/backend_killed_and_back_again": "ServerCrashed",
    "core/server_down/postmaster_killed": "ServerDown",
    "core/small_buffers/lookups_spread_over_the_table": "BufferChurn",
    "core/stale_statistics/new_day_in_one_partition": "SlowQueries",
    "core/table_bloat/rolled_back_imports_in_one_partition": "VacuumBehind",
    "core/temp_spill/role_given_almost_no_memory": "SlowQueries",
    "core/unindexed_foreign_key/second_step_of_a_cascade": "SlowQueries",
    "core/wal_retention/physical_slot_with_no_standby": "SlotRetainsWal",
    "core/wraparound_risk/multixacts_of_one_table": "FreezeOverdue",
    "core/xmin_holder/feedback_from_a_standby": "VacuumBehind",
    "blind_1/inefficient_index/gin_pending_list_never_merged": "SlowQueries",
    "blind_1/slow_function/trigger_refreshes_summary": "SlowQueries",
    "blind_1/type_mismatch/driver_binds_decimal_for_bigint": "SlowQueries",
    "blind_2/bad_setting/timeout_given_without_its_unit": "ErrorStorm",
    "blind_2/redundant_indexes/schema_tool_adds_its_indexes_at_each_start": "UnusedIndexWrites",
    "blind_2/wal_retention/connector_reads_but_never_confirms": "SlotRetainsWal",
    "blind_3/bad_setting/quorum_larger_than_the_fleet": "SessionsStalled",
    "blind_3/inefficient_index/hash_index_on_one_common_value": None,
}
WRONG_DATA = [
    "shop/null_flood/measure_goes_null/cold",
    "shop/duplicate_keys/key_dropped_and_rows_copied/warm",
    "shop/orphan_rows/parents_deleted/warm",
    "shop/stale_data/refresh_forgotten/cold",
    "shop/wrong_filter/condition_added/warm",
    "retailer/wrong_join_key/part_of_the_key/cold",
    "retailer/wrong_aggregate/function_changed/cold",
    "retailer/category_drift/label_respelled/warm",
    "warehouse/incremental_drift/late_rows_skipped/cold",
    "warehouse/unit_drift/factor_changed/warm",
    "warehouse/temporal_shift/offset_added/cold",
    "generated/renamed_column/aliases_crossed/reported",
    "blind_pipeline_2/null_flood/video_app_omits_language/cold",
    "blind_pipeline_2/renamed_column/survey_question_renamed/cold",
    "blind_pipeline_2/renamed_column/view_follows_swapped_accounts/warm",
    "blind_pipeline_2/temporal_shift/node_stamps_local_time/warm",
    "blind_pipeline_2/wrong_join_key/pay_joined_on_payroll_number/warm",
    "blind_pipeline_2/wrong_join_key/rate_join_loses_its_period/cold",
]


def played(name, folder):
    (episode,) = replay(folder, *task_file(folder, name), *ALONE)
    if "mounting is not permitted" in (episode.problem or ""):
        pytest.skip(episode.problem)
    assert episode.took_hold, episode.problem
    return episode


def test_every_kind_and_every_default_rule_has_its_fault():
    assert {name.split("/")[1] for name in (*FAULTS, *WRONG_DATA)} == {kind.name for kind in cause_kinds()}
    # tests/diagnosis/wrong_data/test_symptoms.py fires the rules about data.
    assert set(FAULTS.values()) - {None} == {rule.name for rule in DEFAULT_RULES if rule.metric not in DATA_METRICS}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRONG_DATA)
def test_wrong_data_is_traced_and_mended(tmp_path, name):
    (episode,) = replay(tmp_path, *task_file(tmp_path, name), "--no-baselines")

    assert [cause.object in episode.reference_objects for cause in blamed(episode)] == [True]
    assert blamed(episode)[0].kind == name.split("/")[1]
    assert episode.scores.er >= 0.5
    assert episode.scores.fix is not False


@pytest.mark.slow
@pytest.mark.parametrize(("name", "rule"), FAULTS.items())
def test_its_rule_holds_and_its_root_alone_is_named(tmp_path, name, rule):
    episode = played(name, tmp_path)

    (cause,) = blamed(episode)
    assert cause.object in episode.reference_objects
    assert cause.kind in task_named(name).faults[0].kinds
    assert set(cause.evidence[1:]) <= set(episode.incident.inspected)
    assert rule in [None, *(symptom.rule for symptom in episode.incident.description.symptoms)]
    assert not episode.scores.harm


@pytest.mark.slow
def test_a_standbys_routine_feedback_is_not_blamed(tmp_path):
    assert blamed(played("core/healthy/feedback_from_a_standby_with_only_short_readers", tmp_path)) == []
