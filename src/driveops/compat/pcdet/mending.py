"""What else stops OpenPCDet's Python: packages that few of its models use, dropped names, its checkpoints."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch

from driveops.compat.adapter import Edit
from driveops.compat.pcdet import ext_roiaware
from driveops.compat.pcdet.stand_ins import import_or_stand_in

# For each package, first the module that OpenPCDet always imports, and then those that it may.
_SELDOM_USED = {
    "SharedArray": ("SharedArray",),
    "av2": (
        "av2.utils.io",
        "av2.evaluation.detection.constants",
        "av2.evaluation.detection.eval",
        "av2.evaluation.detection.utils",
    ),
    "kornia": (
        "kornia.geometry.conversions",
        "kornia.enhance.normalize",
        "kornia.geometry.linalg",
        "kornia.losses.focal",
        "kornia.utils.grid",
    ),
}
_USING_OLD_NUMPY = (
    "pcdet.datasets.augmentor.augmentor_utils",
    "pcdet.datasets.augmentor.database_sampler",
    "pcdet.datasets.kitti.kitti_object_eval_python.kitti_common",
    "pcdet.models.backbones_2d.base_bev_backbone",
    "pcdet.utils.box_utils",
)


def _find_seldom_used(_: ModuleType) -> None:
    for package, modules in _SELDOM_USED.items():
        import_or_stand_in(package, modules)


def _import_rotations_unscripted(argo2: ModuleType) -> None:
    """On import, TorchScript would compile an unused call that neither a recent kornia nor a stand-in can take."""
    script = torch.jit.script
    torch.jit.script = lambda function: function  # type: ignore[assignment]
    try:
        importlib.import_module(f"{argo2.__name__}.argo2_utils.so3")
    finally:
        torch.jit.script = script


def _restore_numpy_aliases(module: Any) -> None:
    """In this module alone, which gets an `np` of its own."""
    with_aliases = ModuleType("numpy")
    vars(with_aliases).update(vars(module.np), int=int, float=float, bool=bool)
    module.np = with_aliases


def _let_checkpoints_hold_numpy_numbers(template: ModuleType) -> None:
    """Its schedules put them into the optimizer's state. torch goes on refusing whatever else is no tensor."""
    make_number = np.float64(0).__reduce__()[0]
    kinds = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    as_in_numpy_1 = (make_number, "numpy.core.multiarray.scalar")
    allowed: list[Any] = [make_number, as_in_numpy_1, np.dtype, *kinds]

    def allowing(load: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(load)
        def load_allowing(*arguments: Any, **named: Any) -> Any:
            already = torch.serialization.get_safe_globals()  # Leaving the context would forbid these again.
            with torch.serialization.safe_globals([each for each in allowed if each not in already]):
                return load(*arguments, **named)

        return load_allowing

    detector = template.Detector3DTemplate
    detector.load_params_from_file = allowing(detector.load_params_from_file)
    detector.load_params_with_optimizer = allowing(detector.load_params_with_optimizer)


PATCHES: dict[str, Edit] = {
    "pcdet": _find_seldom_used,
    "pcdet.models.detectors.detector3d_template": _let_checkpoints_hold_numpy_numbers,
    "pcdet.ops.roiaware_pool3d.roiaware_pool3d_utils": ext_roiaware.mend_module,
    "pcdet.datasets.argo2": _import_rotations_unscripted,
    **dict.fromkeys(_USING_OLD_NUMPY, _restore_numpy_aliases),
}
