from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.ops.record import all_records
from tests.support import assert_equal, run_python

WORKERS = """
import sys, torch, driveops

class Pooled(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        x = torch.randn(4, 16, 100, 100)
        if sys.argv[2] == "threads":
            torch.set_num_threads(2)
        pooled = driveops.max_pool2d(x)
        torch.set_num_threads(1)
        return torch.equal(pooled, torch.max_pool2d(x, 3, 2, 1))

if __name__ == "__main__":
    torch.set_num_threads(2)
    driveops.max_pool2d(torch.randn(4, 16, 100, 100))
    loader = torch.utils.data.DataLoader(Pooled(), num_workers=2, multiprocessing_context=sys.argv[1], timeout=120)
    print([bool(each) for each in loader])
"""


@pytest.mark.parametrize(("method", "threads"), [("fork", "default"), ("fork", "threads"), ("spawn", "default")])
def test_data_loader_workers(method, threads, tmp_path):
    (script := tmp_path / "load.py").write_text(WORKERS)
    assert run_python(script, method, threads) == "[True, True]\n"


def test_python_threads():
    jobs = [(record, record.large()) for record in all_records()] * 2
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: job[0].run(job[1]), jobs))
    for (record, arguments), result in zip(jobs, results, strict=True):
        assert_equal(result, record.run(arguments))


def test_the_default_dtype_and_device_do_not_matter():
    jobs = [(record, record.small(3)) for record in all_records()]
    expected = [record.run(arguments, wanted=()) for record, arguments in jobs]
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            results = [record.run(arguments, wanted=()) for record, arguments in jobs]
    finally:
        torch.set_default_dtype(torch.float32)
    assert_equal(results, expected)
