import pytest

from tests.compat.mmdet3d.detectors import CONFIGS, batch, build
from tests.compat.mmdet3d.steps import assert_tests_and_trains


@pytest.mark.parametrize("name", CONFIGS)
def test_a_test_step_and_a_training_step(name, real_data):
    assert_tests_and_trains(build(name), lambda: batch(name))
