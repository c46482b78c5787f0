import importlib

import pytest

import driveops


@pytest.fixture(scope="session")
def mx():
    driveops.compat.install("mx_driving")
    return importlib.import_module("mx_driving")
