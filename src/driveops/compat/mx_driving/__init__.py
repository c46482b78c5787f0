"""Huawei's `mx_driving`: a tree of modules that is made from the tables in `layout`."""

import importlib
import inspect
import warnings
from types import ModuleType
from typing import Any

from driveops.compat.adapter import Adapter, Names
from driveops.compat.mx_driving import layout

# Where the names of each subpackage are looked for, and those of all other modules. The first that has a name wins.
_PATCHER_PARTS = ("builder", "imports", "kinds", "log", "named", "patcher", "versions")
_PARTS_OF = {
    "_C": ["extension"],
    "dataset": [f"dataset.{part}" for part in ("buckets", "samplers", "loading", "resizing", "voxel_counts")],
    "patcher": [f"patcher.{part}" for part in _PATCHER_PARTS],
}
_PARTS = [
    "bev",
    "borders",
    "boxes",
    "camera",
    "dense",
    "functions",
    "heatmap",
    "planning",
    "points",
    "quantisation",
    "rotated",
    "scatter",
    "sparse",
    "voxels",
]
_MODULES = layout.modules()


def find(name: str, subpackage: str = "") -> Any:
    sources = _PARTS_OF.get("patcher" if name in layout.PATCHER_AT_THE_TOP else subpackage, _PARTS)
    parts = (importlib.import_module(f"{__name__}.{part}") for part in sources)
    return next(vars(part)[name] for part in parts if name in vars(part) and not inspect.ismodule(vars(part)[name]))


def _fill(module: ModuleType) -> None:
    def submodule(name: str) -> ModuleType:
        if f"{module.__name__}.{name}" not in _MODULES:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{module.__name__}.{name}")

    names = _MODULES[module.__name__]
    for name in names:
        if f"{module.__name__}.{name}" in _MODULES:
            submodule(name)  # Imported later, it would take the place of the object of its name.
    subpackage = f"{module.__name__}.".split(".")[1]
    vars(module).update({name: find(name, subpackage) for name in names}, __all__=list(names), __getattr__=submodule)
    if module.__name__.removeprefix("mx_driving.") in layout.LEGACY:
        warnings.warn(f"{module.__name__} is deprecated; its names are in mx_driving", DeprecationWarning, stacklevel=2)


def _names() -> dict[str, Names]:
    everything = {name for names in _MODULES.values() for name in names if not name.startswith("_")}
    return {"mx_driving": Names(supplied=everything)}


ADAPTER = Adapter(
    name="mx_driving",
    by_default=True,
    owns=("mx_driving",),
    fills=dict.fromkeys(_MODULES, _fill),
    names=_names,
)
