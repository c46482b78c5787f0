"""mx_driving's own patches. Each is a group with a name, and an older name as a function."""

import copy
from typing import Any

from driveops.compat.installation import install
from driveops.compat.mx_driving.patcher import replacements
from driveops.compat.mx_driving.patcher.kinds import AtomicPatch, BasePatch, LegacyPatch, Options, Patch
from driveops.compat.mx_driving.patcher.paths import Skip
from driveops.compat.mx_driving.patcher.versions import is_mmcv_v1x

_ATTENTION = "mmcv.ops.multi_scale_deform_attn"
_RESNET = "mmdet.models.backbones.resnet"
_SCATTERS = ("scatter_sum", "scatter_add", "scatter_mean", "scatter_max")


class ForAscend(BasePatch):
    def __init__(self, name: str = "nothing") -> None:
        self.name = name

    def _change(self) -> None:
        raise Skip("it is only for Ascend hardware, and does nothing here")


def _group(class_name: str, name: str, legacy_name: str, target_module: str, *parts: BasePatch) -> Any:
    def patches(_: type, options: Options = None) -> list[BasePatch]:
        return [copy.copy(part) for part in parts]

    members = {"name": name, "legacy_name": legacy_name, "target_module": target_module, "__module__": __name__}
    return type(class_name, (Patch,), members | {"patches": classmethod(patches)})


def _from_mx_driving(module: str, *names: str) -> list[AtomicPatch]:
    return [AtomicPatch(f"{module}.{name}", f"mx_driving.{name}") for name in names]


def _use_our_sparse_layers(module: Any, _: Options) -> None:
    """mmcv's classes stay, since whatever imported them earlier would not know mx_driving's as sparse."""
    from driveops.compat.mmcv.wrappers import PATCHES

    PATCHES[module.__name__](module)


def _supply_torch_scatter(*_: Any) -> None:
    install("torch_scatter")


MultiScaleDeformableAttention = MSDA = _group(
    "MultiScaleDeformableAttention",
    "multi_scale_deformable_attention",
    "msda",
    "mmcv",
    AtomicPatch(
        f"{_ATTENTION}.MultiScaleDeformableAttnFunction.apply",
        "mx_driving.multi_scale_deformable_attn",
        replacement_wrapper=staticmethod,
    ),
    AtomicPatch(f"{_ATTENTION}.multi_scale_deformable_attn_pytorch", "driveops.compat.shared.attention.attend_packed"),
)
DeformConv = _group(
    "DeformConv",
    "deform_conv",
    "dc",
    "mmcv",
    *_from_mx_driving("mmcv.ops.deform_conv", "DeformConv2dFunction", "deform_conv2d"),
)
ModulatedDeformConv = _group(
    "ModulatedDeformConv",
    "modulated_deform_conv",
    "mdc",
    "mmcv",
    *_from_mx_driving("mmcv.ops.modulated_deform_conv", "ModulatedDeformConv2dFunction", "modulated_deform_conv2d"),
)
SparseConv3D = _group(
    "SparseConv3D", "spconv3d", "spconv3d", "mmcv", LegacyPatch(_use_our_sparse_layers, None, "mmcv.ops.sparse_conv")
)
Voxelization = _group(
    "Voxelization",
    "voxelization",
    "voxelization",
    "mmcv",
    AtomicPatch("mmcv.ops.voxelize._Voxelization.forward", staticmethod(replacements.voxelize)),
)
ResNetAddRelu = _group(
    "ResNetAddRelu",
    "resnet_add_relu",
    "resnet_add_relu",
    "mmdet",
    AtomicPatch(
        f"{_RESNET}.BasicBlock.forward", replacements.basic_block, runtime_check=replacements.is_plain_cpu_block
    ),
    AtomicPatch(
        f"{_RESNET}.Bottleneck.forward", replacements.bottleneck, runtime_check=replacements.is_plain_cpu_block
    ),
)
ResNetMaxPool = _group(
    "ResNetMaxPool",
    "resnet_maxpool",
    "resnet_maxpool",
    "mmdet",
    AtomicPatch(f"{_RESNET}.ResNet._make_stem_layer", target_wrapper=replacements.with_our_pool),
)
ResNetFP16 = _group(
    "ResNetFP16",
    "resnet_fp16",
    "resnet_fp16",
    "mmdet",
    AtomicPatch(f"{_RESNET}.ResNet.forward", target_wrapper=replacements.in_half_precision),
)
BatchMatmul = _group(
    "BatchMatmul",
    "batch_matmul",
    "batch_matmul",
    "torch",
    *[
        AtomicPatch(f"torch.{name}", target_wrapper=replacements.with_projections)
        for name in ("matmul", "Tensor.matmul", "Tensor.__matmul__")
    ],
)
TorchScatter = _group(
    "TorchScatter",
    "torch_scatter",
    "scatter",
    "torch_scatter",
    LegacyPatch(_supply_torch_scatter, None, "torch"),
    # For a package that is really installed, or that the script has skipped.
    *[AtomicPatch(f"torch_scatter.{name}", f"driveops.compat.torch_scatter.by_index.{name}") for name in _SCATTERS],
)

# These mend a version.
NumpyCompat = _group(
    "NumpyCompat", "numpy_compat", "numpy_type", "numpy", LegacyPatch(replacements.restore_numpy_aliases, None, "numpy")
)
NumpyCompat.apply_before_collect = True
Stream = _group(
    "Stream",
    "stream",
    "stream",
    "mmcv",
    AtomicPatch(
        "mmcv.parallel._functions._get_stream", target_wrapper=replacements.taking_device_numbers, precheck=is_mmcv_v1x
    ),
)
DDP = _group("DDP", "ddp", "ddp", "mmcv", LegacyPatch(replacements.restore_replica_flag, None, "mmcv.parallel"))
NuScenesDataset = NuScenes = _group(
    "NuScenesDataset",
    "nuscenes_dataset",
    "nuscenes_dataset",
    "mmdet3d",
    AtomicPatch("mmdet3d.datasets.nuscenes_dataset.output_to_nusc_box", target_wrapper=replacements.with_old_yaw),
)
NuScenesMetric = _group(
    "NuScenesMetric",
    "nuscenes_metric",
    "nuscenes_metric",
    "mmdet3d",
    AtomicPatch("mmdet3d.evaluation.metrics.output_to_nusc_box", target_wrapper=replacements.with_old_yaw),
)

# These avoid boolean indices, which are slow on Ascend, or clip gradients through its fused optimisers.
TensorIndex = _group("TensorIndex", "tensor_index", "index", "torch", ForAscend())
PseudoSampler = _group("PseudoSampler", "pseudo_sampler", "pseudo_sampler", "mmdet", ForAscend())
OptimizerHooks = _group("OptimizerHooks", "optimizer_hooks", "optimizer_hooks", "mmcv", ForAscend())
OptimizerWrapper = _group("OptimizerWrapper", "optimizer_wrapper", "optimizer_wrapper", "mmengine", ForAscend())

_DEFAULT_PATCH_CLASSES = [
    *(NumpyCompat, MSDA, DeformConv, ModulatedDeformConv, SparseConv3D, Stream, DDP, ResNetAddRelu, ResNetMaxPool),
    *(NuScenesDataset, NuScenesMetric, TensorIndex, BatchMatmul),
]
_ALL_PATCH_CLASSES = [
    *_DEFAULT_PATCH_CLASSES,
    *(Voxelization, ResNetFP16, TorchScatter, PseudoSampler, OptimizerHooks, OptimizerWrapper),
]
_LEGACY_NAME_TO_CLASS = {group.legacy_name: group for group in _ALL_PATCH_CLASSES}
