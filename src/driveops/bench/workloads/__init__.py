"""One module for each family.

Each has a list named WORKLOADS, and ``small_calls(dtype)``, whose calls between them use every kernel of the family.
"""

import importlib
import pkgutil
from types import ModuleType

import torch

from driveops.bench.workload import SmallCall, Workload


def all_workloads() -> list[Workload]:
    return [workload for family in _families() for workload in family.WORKLOADS]


def all_small_calls(dtype: torch.dtype) -> list[SmallCall]:
    return [call for family in _families() for call in family.small_calls(dtype)]


def _families() -> list[ModuleType]:
    return [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
