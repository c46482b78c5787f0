"""`mmcv._ext` beneath an unmodified mmcv-lite. Each function of the `ext_*` modules is an entry point of that name."""

import importlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from driveops.compat.adapter import Adapter, Names
from driveops.compat.mmcv.unsupplied import UNSUPPLIED
from driveops.compat.mmcv.wrappers import PATCHES
from driveops.compat.shared import kitti
from driveops.compat.shared.names import missing

EXTENSION = "mmcv._ext"
_KITTI_IOU = "mmdet3d.evaluation.functional.kitti_utils.rotate_iou"
_PARTS = (
    "ext_borders",
    "ext_boxes",
    "ext_deform_conv",
    "ext_image_layers",
    "ext_images",
    "ext_points",
    "ext_roi_pool",
    "ext_rotated",
    "ext_soft_nms",
    "ext_sparse",
    "ext_sync_bn",
    "ext_versions",
    "ext_voxels",
)


def entry_points() -> dict[str, Callable[..., Any]]:
    parts = [importlib.import_module(f"{__name__}.{part}") for part in _PARTS]
    functions = [(part, *member) for part in parts for member in inspect.getmembers(part, inspect.isfunction)]
    return {name: each for part, name, each in functions if each.__module__ == part.__name__ and name[0] != "_"}


def _fill_extension(module: ModuleType) -> None:
    def any_other(name: str) -> type:
        """Not only those of `UNSUPPLIED`, since another version of mmcv may ask for more."""
        if name.startswith("_"):
            raise AttributeError(name)
        return missing(EXTENSION, name)

    vars(module).update(entry_points(), __getattr__=any_other)


ADAPTER = Adapter(
    name="mmcv",
    by_default=True,
    owns=(EXTENSION,),
    fills={EXTENSION: _fill_extension, _KITTI_IOU: kitti.fill},
    patches=PATCHES,
    extension=EXTENSION,
    names=lambda: {EXTENSION: Names(supplied=entry_points(), raising=UNSUPPLIED)},
)
