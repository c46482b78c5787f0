from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.changing_numbers import allow_changing_numbers
from driveops.core.operator import Operator
from driveops.core.results import result
from driveops.core.symbols import holds
from driveops.core.tensors import compute_dtype
from driveops.ops.heatmap import geometry, plan, reference
from driveops.ops.heatmap.geometry import CODE_COLUMNS


@result
class Detections(NamedTuple):
    """The best peaks of each of B scans, best first. Rows beyond a scan's peaks are padding.

    Attributes:
        boxes: (B, count, K), padded with zeros.
        scores: (B, count), the heat map's values, padded with −∞.
        labels: (B, count) int64, padded with −1.
    """

    boxes: Tensor
    scores: Tensor
    labels: Tensor


def decode_heatmap(
    heatmap: Tensor, codes: Tensor, point_range: Sequence[float], count: int, *, kernel_size: int = 3
) -> Detections:
    """The boxes at a heat map's highest peaks. It undoes `heatmap_targets`.

    Of equal peaks the first in the map comes first. NaN ranks as +∞, so it shows, and −∞ is never a peak. Autocast
    casts nothing, half types give f32, and there is no gradient.

    Args:
        heatmap: (B, classes, Y, X) logits or probabilities.
        codes: (B, K + 1, Y, X), each cell's box as `HeatmapTargets` codes it.
        point_range: (x, y, z) of the lower corner, then of the upper one. The map covers its x and y.
        count: How many boxes each scan gets.
        kernel_size: A peak is a cell that none of its class exceeds in a square of this odd side. With 1, all are.
    """
    checks.tensors(heatmap=heatmap, codes=codes)
    count = checks.integer("count", count, minimum=0)
    kernel_size = checks.integer("kernel_size", kernel_size, minimum=1)
    return Detections(*_DECODE.call(heatmap, codes, geometry.read_range(point_range), count, kernel_size))


def _infer(heatmap: Tensor, codes: Tensor, bounds: list[float], count: int, kernel_size: int) -> tuple[Tensor, ...]:
    checks.rank("heatmap", heatmap, 4, "(B, classes, Y, X)")
    checks.rank("codes", codes, 4, "(B, K + 1, Y, X)")
    scans, classes, height, width = heatmap.shape
    columns = codes.shape[1]
    checks.shape("codes", codes, (scans, columns, height, width), "(B, K + 1, Y, X)")
    if not holds(columns >= CODE_COLUMNS):
        raise ValueError(f"codes must have at least {CODE_COLUMNS} channels, got shape {tuple(codes.shape)}")
    if not holds(classes * height * width <= checks.LARGEST_INT):
        raise ValueError(f"heatmap must have fewer than 2³¹ values for each scan, got shape {tuple(heatmap.shape)}")
    checks.dtype("heatmap", heatmap, checks.FLOATS)
    checks.dtype("codes", codes, checks.FLOATS)
    checks.same_device("heatmap", heatmap, codes=codes)
    geometry.check_range(bounds)
    checks.integer("count", count, minimum=0)
    if not holds(checks.integer("kernel_size", kernel_size, minimum=1) % 2 == 1):
        raise ValueError(f"kernel_size must be odd, got {kernel_size}")
    checks.fits_memory("count", scans * count * (columns + 2) * 4)
    return (
        codes.new_empty((scans, count, columns - 1), dtype=compute_dtype(codes.dtype)),
        heatmap.new_empty((scans, count), dtype=compute_dtype(heatmap.dtype)),
        heatmap.new_empty((scans, count), dtype=torch.int64),
    )


_DECODE = Operator(
    "decode_heatmap(Tensor heatmap, Tensor codes, float[] bounds, int count, int kernel_size) "
    "-> (Tensor, Tensor, Tensor)",
    backends=Backends(__package__, cpu="cpu_decoding", gpu="gpu_decoding", onnx="onnx"),
    infer=_infer,
    reference=reference.decode_heatmap,
    plan=plan.decode_heatmap,
    differentiable=False,
)
allow_changing_numbers(_DECODE, bounds=geometry.ANY_RANGE)

publish(decode_heatmap, main=_DECODE)
