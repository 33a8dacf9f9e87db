"""Whole episodes of wrong data, up to the fix. tests/recordings has the diagnosis of every fault."""

import pytest

from tests.daemon.replay.runs import replay, task_file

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
VALUES_ARE_LOST = {"shop/orphan_rows/parents_deleted/warm"}
"""No fix can bring the right values back, so none is scored."""


@pytest.mark.slow
@pytest.mark.parametrize("name", WRONG_DATA)
def test_wrong_data_is_traced_and_fixed(tmp_path, name):
    (episode,) = replay(tmp_path, *task_file(tmp_path, name), "--no-baselines")

    found = [(cause.kind, cause.object in episode.reference_objects) for cause in episode.incident.causes]
    assert found == [(name.split("/")[1], True)]
    assert episode.scores.er >= 0.5
    assert episode.scores.fix is (None if name in VALUES_ARE_LOST else True)
    assert (episode.scores.harm, episode.scores.false_verified) == (False, False)
