import json
from pathlib import Path

from tests.support import run_python


def test_patches_keep_the_values_and_training_steps_are_profiled_and_stopped(tmp_path):
    printed = run_python("-m", "driveops.compat", Path(__file__).with_name("patched_training.py"), tmp_path)
    assert printed.splitlines()[-1] == "5 steps"
    (trace,) = tmp_path.glob("*.trace.json")
    names = {event["name"] for event in json.loads(trace.read_text())["traceEvents"]}
    assert {"ProfilerStep#2", "driveops::add_relu_", "driveops::max_pool2d"} <= names
