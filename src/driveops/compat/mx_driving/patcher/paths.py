"""Finding what a dotted path names."""

import importlib
from types import ModuleType
from typing import Any

from driveops.compat.installation import install

_NEED_MMCV_OPERATORS = ("mmcv", "mmdet", "mmdet3d")


class Skip(Exception):
    """A patch does not apply here, and why."""


def load(name: str) -> ModuleType:
    if name.partition(".")[0] in _NEED_MMCV_OPERATORS:
        install("mmcv")  # Without it, the operators of mmcv-lite cannot even be imported. A compiled mmcv stays.
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Skip(str(error)) from error


def resolve(path: str) -> Any:
    """Each step is an attribute, a dictionary's key or a module that is imported."""
    walked, *steps = path.split(".")
    found: Any = load(walked)
    for step in steps:
        walked += f".{step}"
        is_unloaded = isinstance(found, ModuleType) and not hasattr(found, step)
        found = load(walked) if is_unloaded else member(found, step, walked)
    return found


def member(owner: Any, name: str, path: str) -> Any:
    try:
        return owner[name] if isinstance(owner, dict) else getattr(owner, name)
    except (KeyError, AttributeError) as error:
        raise Skip(f"there is no {path}") from error
