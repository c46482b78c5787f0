"""One module for each family, with a list named WORKLOADS."""

import importlib
import pkgutil

from driveops.bench.workload import Workload


def all_workloads() -> list[Workload]:
    families = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return [workload for family in families for workload in family.WORKLOADS]
