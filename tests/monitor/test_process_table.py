import subprocess
import sys

from monitor.host.process_table import process_table

GROWS_WHEN_TOLD = """
import time
input("ready\\n")
kept = b"x" * 50_000_000
while time.process_time() < 0.3:
    pass
input("grown\\n")
"""


def test_a_process_that_wakes_is_read_again_and_one_that_ends_is_dropped():
    command = [sys.executable, "-uc", GROWS_WHEN_TOLD]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        child.stdout.readline()
        asleep = process_table(process_table(None))
        child.stdin.write(b"\n")
        child.stdout.readline()
        awake = process_table(asleep)
        child.stdin.write(b"\n")
    before, after = (next(row for row in table.rows if row.pid == child.pid) for table in (asleep, awake))

    assert after.resident_bytes - before.resident_bytes > 40_000_000
    assert child.pid not in {row.pid for row in process_table(awake).rows}
