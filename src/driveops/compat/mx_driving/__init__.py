"""Huawei's `mx_driving`: a tree of modules that is made from the tables in `layout`."""

import importlib
import inspect
import warnings
from types import ModuleType
from typing import Any

from driveops.compat.adapter import Adapter, Names
from driveops.compat.mx_driving import layout
from driveops.compat.shared.names import missing

_PARTS = ("boxes", "camera", "dense", "points", "rotated", "sparse", "voxels")
_MODULES = layout.modules()


def find(name: str) -> Any:
    if name in layout.MISSING:
        return missing("mx_driving", name)
    parts = (importlib.import_module(f"{__name__}.{part}") for part in _PARTS)
    return next(vars(part)[name] for part in parts if name in vars(part) and not inspect.ismodule(vars(part)[name]))


def _fill(module: ModuleType) -> None:
    def submodule(name: str) -> ModuleType:
        if f"{module.__name__}.{name}" not in _MODULES:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{module.__name__}.{name}")

    names = _MODULES[module.__name__]
    vars(module).update({name: find(name) for name in names}, __all__=list(names), __getattr__=submodule)
    if module.__name__.removeprefix("mx_driving.") in layout.LEGACY:
        warnings.warn(f"{module.__name__} is deprecated; its names are in mx_driving", DeprecationWarning, stacklevel=2)


def _names() -> dict[str, Names]:
    everything = {name for names in _MODULES.values() for name in names}
    return {"mx_driving": Names(supplied=everything - layout.MISSING, raising=layout.MISSING)}


ADAPTER = Adapter(
    name="mx_driving",
    by_default=True,
    owns=("mx_driving",),
    fills=dict.fromkeys(_MODULES, _fill),
    names=_names,
)
