from tests.support import run_python

EVERY_CASE = """
import sys
from tests.ops.record import all_records
for record in all_records():
    for make in record.cases.values():
        record.run(make())
print("numba" in sys.modules)
"""


def test_nothing_compiles_afterwards(tmp_path):
    printed = run_python("-m", "driveops", "warmup", "--dtype", "f32", DRIVEOPS_CACHE_DIR=tmp_path)
    assert f"kernels are in {tmp_path}" in printed
    assert run_python("-c", EVERY_CASE, DRIVEOPS_CACHE_DIR=tmp_path) == "False\n"
