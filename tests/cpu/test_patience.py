"""Compiling happens in subprocesses, which must fail when they hang, but not because the machine is slow."""

import select
import subprocess

import pytest

from tests.support import finish, start_python

COUNT_SLOWLY = """
import time
for step in range(30):
    print(step, flush=True)
    time.sleep(0.1)
"""


def test_a_process_that_reports_progress_may_outlast_the_limit():
    process = start_python("-S", "-c", COUNT_SLOWLY)
    select.select([process.stdout], [], [])  # Starting Python may be slow too.
    assert finish(process, patience=2).split() == [str(step) for step in range(30)]


def test_a_process_that_falls_silent_is_ended():
    process = start_python("-S", "-c", "import time; print('begun', flush=True); time.sleep(60)")
    with pytest.raises(subprocess.TimeoutExpired):
        finish(process, patience=0.2)
    assert process.wait() != 0
