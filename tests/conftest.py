import os
from pathlib import Path

# Idle OpenMP threads spin by default, and starve the other test workers.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def device():
    return torch.device("cpu")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("DRIVEOPS_DATA"):
        pytest.skip("DRIVEOPS_DATA is unset, so the real frames cannot be found")
    return Path(os.environ["DRIVEOPS_DATA"])
