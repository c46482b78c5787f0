import sys

import pytest

from tests.compat.checkouts.launching import SCRIPTS, launch
from tests.compat.checkouts.test_sparse4d_project import FIRST_MMCV


@pytest.mark.skipif(not FIRST_MMCV.is_dir(), reason="needs mmcv 1.7, which `make test-checkouts` installs")
def test_an_example_s_patches_on_the_first_mmcv(checkout, tmp_path):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    script = (SCRIPTS / "mx_example_steps.py", tmp_path)
    example = checkout("DrivingSDK") / "model_examples/Sparse4D"
    printed = launch("mx_driving", *script, cwd=example, path=[FIRST_MMCV], GLOO_SOCKET_IFNAME=loopback)
    assert printed.splitlines()[-1] == "4 steps"
    (trace,) = tmp_path.glob("*.trace.json")
    assert "driveops::add_relu_" in trace.read_text()
