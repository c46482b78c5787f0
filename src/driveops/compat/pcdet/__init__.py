"""OpenPCDet's compiled modules beneath its unmodified Python. An `ext_*` module's `__all__` lists its entry points."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from driveops.compat.adapter import Adapter, Edit, Names
from driveops.compat.pcdet.mending import PATCHES
from driveops.compat.shared import kitti

_PARTS = {
    "pcdet.ops.iou3d_nms.iou3d_nms_cuda": "ext_iou3d",
    "pcdet.ops.roiaware_pool3d.roiaware_pool3d_cuda": "ext_roiaware",
    "pcdet.ops.roipoint_pool3d.roipoint_pool3d_cuda": "ext_roipoint",
    "pcdet.ops.pointnet2.pointnet2_batch.pointnet2_batch_cuda": "ext_batch",
    "pcdet.ops.pointnet2.pointnet2_stack.pointnet2_stack_cuda": "ext_stack",
    "*.ingroup_inds_cuda": "ext_ingroup",
}
_VERSION_MODULE = "pcdet.version"
_EVALUATION_MODULES = (
    "pcdet.datasets.kitti.kitti_object_eval_python.rotate_iou",
    "pcdet.datasets.once.once_eval.iou_utils",
)


def entry_points() -> dict[str, dict[str, Callable[..., Any]]]:
    """By module, and then by name."""
    return {module.removeprefix("*."): _entry_points_of(part) for module, part in _PARTS.items()}


def _entry_points_of(part: str) -> dict[str, Callable[..., Any]]:
    source = importlib.import_module(f"{__name__}.{part}")
    return {name: getattr(source, name) for name in source.__all__}


def _fill_extension(part: str, module: ModuleType) -> None:
    vars(module).update(_entry_points_of(part))


def _fill_version(module: ModuleType) -> None:
    """What its build writes outside a git repository."""
    vars(module)["__version__"] = "0.6.0+0000000"


_BUILT: dict[str, Edit] = {module: functools.partial(_fill_extension, part) for module, part in _PARTS.items()}
_BUILT[_VERSION_MODULE] = _fill_version

ADAPTER = Adapter(
    name="pcdet",
    by_default=False,
    owns=tuple(_BUILT),
    fills=_BUILT | dict.fromkeys(_EVALUATION_MODULES, kitti.fill),
    patches=PATCHES,
    brings=("spconv", "torch_scatter", "bevfusion"),
    names=lambda: {module: Names(supplied=names) for module, names in entry_points().items()},
)
