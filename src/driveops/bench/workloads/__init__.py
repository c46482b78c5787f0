"""One module for each family, with a list named WORKLOADS."""

import importlib
import pkgutil

from driveops.bench.workload import Workload


def all_workloads() -> list[Workload]:
    """The whole models come first."""
    names = sorted((module.name for module in pkgutil.iter_modules(__path__)), key=lambda name: name != "models")
    families = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return [workload for family in families for workload in family.WORKLOADS]
