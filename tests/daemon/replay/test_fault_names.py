import pytest

from daemon.replay.fault import data_fault, fault


@pytest.mark.parametrize(
    ("module", "label", "batch"),
    [
        ("locks.deadlock", None, "core"),
        ("data.dairy.view_faults", None, "core"),
        ("locks.deadlock", "blind_9", "blind_9"),
        ("acme.outages", None, "acme"),
    ],
)
def test_the_batch_is_the_label_or_core_or_the_name_of_a_users_package(module, label, batch):
    def play(stage):
        yield None

    play.__module__ = f"daemon.replay.faults.{module}"
    assert fault("deadlock", batch=label)(play).name == f"{batch}/deadlock/play"
    assert data_fault("null_flood", batch=label)(play)[0].name == f"{batch}/null_flood/play/warm"
