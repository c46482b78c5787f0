import collections
import contextlib
import dataclasses
import os
import zlib
from pathlib import Path

# Idle OpenMP threads spin by default, and starve the other test workers.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("DRIVEOPS_STRICT", "1")

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

from driveops.bench.samples import families
from driveops.core import platform, replay
from driveops.core import settings as switches
from driveops.core.gpu_plan import platform_of
from driveops.core.operator import OPERATORS

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _without_replays():
    """One from an earlier test would pass by what this test patches."""
    replay.forget()


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="test the Triton kernels: on a GPU, or else in the interpreter")
    parser.addoption("--family", action="append", choices=families(), help="test only this family; may be repeated")
    parser.addoption("--candidate", type=int, default=0, help="with --gpu, which of a kernel's candidates runs")
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")
    parser.addoption("--all-shapes", action="store_true", help="test every CPU kernel in every vector shape")


def pytest_configure(config):
    if config.getoption("--gpu") and not torch.cuda.is_available():
        from tests.gpu import interpreter

        interpreter.install()
        settings.register_profile("interpreted", parent=settings(), max_examples=5)
        settings.load_profile("interpreted")


def family_of(item):
    """That of the record which a generic test takes, or else the folder of a family's own test, or None."""
    if hasattr(item, "callspec") and "record" in item.callspec.params:
        return item.callspec.params["record"].family
    return item.path.parent.name if item.path.parents[1] == Path(__file__).parent / "ops" else None


def mark_unsampled_as_slow(config, items):
    """A test that is marked `sampled` keeps every third record, or case. Its name decides with which it starts."""
    places = collections.defaultdict(dict)
    for item in items:
        marker = item.get_closest_marker("sampled")
        if marker is None or (marker.kwargs.get("gpu_only") and not config.getoption("--gpu")):
            continue
        record = item.callspec.params.get("record")
        seen = places[item.originalname]
        place = seen.setdefault(record.name if record else item.name, len(seen))
        if (place + zlib.crc32(item.originalname.encode())) % 3:
            item.add_marker(pytest.mark.slow)


def pytest_collection_modifyitems(config, items):
    """With --gpu, only the tests that take a device run, and those that are marked for it."""
    is_on_a_gpu = config.getoption("--gpu") and torch.cuda.is_available()
    if not (config.getoption("--family") or is_on_a_gpu):
        mark_unsampled_as_slow(config, items)

    def wanted(item):
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            return False
        if config.getoption("--family") and family_of(item) not in config.getoption("--family"):
            return False
        marked = any(item.get_closest_marker(name) for name in ("gpu_only", "needs_cuda"))
        return marked or "device" in item.fixturenames if config.getoption("--gpu") else not marked

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)
    for item in items:
        if item.get_closest_marker("needs_cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture
def device(request):
    """The guard is off, so that the kernel runs whatever is wrong with it. `guarded` turns it on."""
    if not request.config.getoption("--gpu"):
        yield torch.device("cpu")
    elif torch.cuda.is_available():
        with switches.applied(switches.Settings(guard="off", candidate=request.config.getoption("--candidate"))):
            yield torch.device("cuda")
    else:
        # The interpreter computes masked-off lanes too, and NumPy would warn about them.
        interpreted = switches.Settings("interpreter", guard="off", candidate=request.config.getoption("--candidate"))
        with switches.applied(interpreted), np.errstate(all="ignore"):
            yield torch.device("cpu")


@pytest.fixture
def guarded(device, tmp_path, monkeypatch):
    """``with guarded("strict") as folder`` is like a new process with the guard on, whose findings go to that folder.

    The interpreter stands for a GPU with one multiprocessor, on which all candidates are equally quick.
    """
    monkeypatch.setenv("DRIVEOPS_CACHE_DIR", str(tmp_path))
    if device.type == "cpu":
        tiny = dataclasses.replace(platform.PROFILES["h100"], vector_cores=1, matrix_cores=1)
        monkeypatch.setitem(platform.PROFILES, "h100", tiny)
        monkeypatch.setattr("driveops.core.proving.clock", lambda run: 1.0)

    @contextlib.contextmanager
    def fresh_process(mode):
        for operator in OPERATORS.values():
            operator._guard.forget()
        with switches.applied(switches.current()._replace(guard=mode)):
            yield tmp_path

    platform_of.cache_clear()
    yield fresh_process
    platform_of.cache_clear()


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("DRIVEOPS_DATA"):
        pytest.skip("DRIVEOPS_DATA is unset, so the real frames cannot be found")
    return Path(os.environ["DRIVEOPS_DATA"])


@pytest.fixture(scope="session")
def checkout():
    """``checkout("OpenPCDet")`` is the folder of that repository, unedited and unbuilt."""

    def find(name):
        folder = Path(os.environ.get("DRIVEOPS_CHECKOUTS", "")).absolute() / name
        if not (os.environ.get("DRIVEOPS_CHECKOUTS") and folder.is_dir()):
            pytest.skip(f"DRIVEOPS_CHECKOUTS names no folder that holds {name}")
        return folder

    return find
