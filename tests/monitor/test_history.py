import math
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from monitor.config import HistoryConfig
from monitor.errors import StoreError
from monitor.history.store import Change, HistoryFile, Stream

NOTES, DAY = Stream("notes", str), 86400


@pytest.fixture
def file(tmp_path):
    with closing(HistoryFile(tmp_path / "history.db", HistoryConfig(max_size="1MiB"))) as file:
        yield file


def test_samples_are_kept_for_35_days(file):
    history = file.of("prod")
    for day in range(1, 42):
        history.append(NOTES, day * DAY, f"day {day}")

    file.trim(41.5 * DAY)

    assert [note for _, note in history.read(NOTES, 0, 50 * DAY)] == [f"day {day}" for day in range(7, 42)]
    assert file.of("other").read(NOTES, 0, 50 * DAY) == []


def test_the_oldest_samples_make_room(file):
    history, chance = file.of("prod"), random.Random(0)
    for second in range(1, 4001):
        history.append(NOTES, second, chance.randbytes(600).hex())
    assert file.size() > 2**21

    file.trim(4001)

    kept = [at for at, _ in history.read(NOTES, 0, 4000)]
    assert 2**18 < file.size() <= 2**20
    assert kept == list(range(int(kept[0]), 4001))


def test_each_target_has_the_size_limit_to_itself(file):
    chance = random.Random(0)
    for target, count in (("quiet", 600), ("busy", 4000), ("other", 600)):
        for second in range(1, count + 1):
            file.of(target).append(NOTES, second, chance.randbytes(600).hex())

    file.trim(4001)

    quiet, busy, other = (len(file.of(target).times(NOTES, 0, 4000)) for target in ("quiet", "busy", "other"))
    assert (quiet, other) == (600, 600)
    assert 600 < busy < 2000
    assert file.of("busy").used_share() <= 1 < file.size() / 2**20


def test_only_changes_are_stored_and_the_newest_version_outlives_retention(file):
    history = file.of("prod")
    history.keep_versions("setting", 1, {"work_mem": "4MB", "jit": "on"}.items())
    history.keep_versions("setting", 2, {"work_mem": "4MB", "jit": "on"}.items())
    history.keep_versions("setting", 3, {"work_mem": "64kB", "jit": "on"}.items())
    assert history.changes("setting", 0, 9) == [Change("work_mem", 3, "4MB", "64kB")]

    file.trim(100 * DAY)

    assert history.versions("setting", 100 * DAY) == {"work_mem": "64kB", "jit": "on"}


def test_what_a_clock_that_was_set_back_would_pass_again_makes_way(file):
    history, now = file.of("prod"), time.time()
    for ahead in (-60, 600, 400 * DAY):
        history.append(NOTES, now + ahead, str(ahead))
    for ahead, value in ((-60, "1MB"), (300, "2MB"), (600, "3MB")):
        history.keep_versions("setting", now + ahead, {"work_mem": value}.items())

    history.drop_future_samples()

    assert [note for _, note in history.read(NOTES, 0, math.inf)] == ["-60", str(400 * DAY)]
    assert history.latest(NOTES)[1] == "-60"
    assert history.versions("setting", time.time()) == history.versions("setting", math.inf) == {"work_mem": "3MB"}


def test_what_goes_is_a_change_and_what_is_replaced_has_not_gone(tmp_path):
    history = HistoryFile(tmp_path / "history.db", HistoryConfig()).of("prod")
    history.keep_versions("index", 1, iter([("kept", "a"), ("altered", "a"), ("dropped", "a")]))
    history.keep_versions("index", 2, iter([("kept", "a"), ("altered", "b"), ("made", "a")]))

    found = [(change.name, change.old, change.new) for change in history.changes("index", 0, 3)]
    assert found == [("altered", "a", "b"), ("dropped", "a", None), ("made", None, "a")]


def test_a_sample_does_not_wait_for_the_file_and_is_there_for_the_next_reader(file):
    history = file.of("prod")
    with ThreadPoolExecutor() as pool, file._file.read():
        pool.submit(history.append, NOTES, 1, "while it is busy").result(timeout=30)

    assert history.latest(NOTES) == (1, "while it is busy")


def test_on_a_full_disk_the_last_minutes_are_still_there_after_a_roll_up(file):
    history, now = file.of("prod"), time.time()
    for ago in (3000, 600, 60, 2 * DAY):  # As a roll-up does, the last one writes an old sample anew.
        history.append(NOTES, now - ago, str(ago))

    file._file._switch_to_memory(StoreError("The disk is full."))

    assert history.is_in_memory
    assert [note for _, note in history.read(NOTES, 0, now)] == ["600", "60"]
