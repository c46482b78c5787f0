import math

import torch
from torch import Tensor

from driveops.core import checks, replay, symbols
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.checks import IntOrInts
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.core.tensors import compute_dtype, empty_image
from driveops.ops._shared.boxes.table import check_boxes
from driveops.ops.roi.rotated import plan, reference
from driveops.ops.roi.rotated.lattice import MOST_SAMPLES

_LONGEST_SIDE = 2**24  # Of a map. Beyond it, f32 cannot tell which pixels lie on the map.


def roi_align_rotated(
    features: Tensor,
    boxes: Tensor,
    output_size: IntOrInts,
    scale: float = 1.0,
    samples: int | None = 2,
    *,
    images: Tensor | None = None,
    extend_edges: bool = False,
) -> Tensor:
    """Cuts each box into bins, and averages bilinear samples of a feature map in each bin.

    Pixel (i, j) covers x from j to j + 1 and y from i to i + 1, and a yaw turns from +x towards +y. Only `features` has
    a gradient. Autocast casts nothing, and positions are never worked out in a half type.

    Args:
        features: (B, C, H, W).
        boxes: (B, M, 5) or (B, M, 7 + E), as for `box_overlap_bev`. One that overlaps nothing there gives zeros.
        output_size: (h, w): the bins along a box's dy and along its dx.
        scale: Pixels for each unit of the boxes' centres and sizes.
        samples: Along each side of a bin. With None it is that side's length in pixels, rounded up, and a box that is
            longer than 8192 pixels gives zeros.
        images: (M,) integers, if `boxes` is (M, 5) or (M, 7 + E): the image of each. One out of range gives zeros.
        extend_edges: The edge pixels' values hold for one pixel beyond their centres, as in torchvision and mmcv.
            Otherwise they fade to zero over that distance.

    Returns:
        (B, M, C, h, w), or with `images` (M, C, h, w).
    """
    bins = checks.integers("output_size", output_size, 2, minimum=1)
    samples = 0 if samples is None else checks.integer("samples", samples, 1)
    scale = checks.number("scale", scale, 0)
    return replay.run_operators(_align, features, boxes, images, bins, scale, samples, bool(extend_edges))


def _align(
    features: Tensor,
    boxes: Tensor,
    images: Tensor | None,
    bins: tuple[int, ...],
    scale: float,
    samples: int,
    extend_edges: bool,
) -> Tensor:
    checks.tensors(features=features, boxes=boxes)
    checks.optional_tensors(images=images)
    check_boxes("boxes", boxes, (7, 5), *_ranks_and_layout(images), extras=True)
    in_pixels = _in_pixels(boxes.detach().to(compute_dtype(features.dtype)), scale)
    any_sides = False
    pooled = ALIGN.call(features, in_pixels, images, *bins, samples, extend_edges, any_sides)
    return pooled.view(*boxes.shape[:2], *pooled.shape[1:]) if images is None else pooled


def _ranks_and_layout(images: Tensor | None) -> tuple[tuple[int], str]:
    return ((3,), "B, M") if images is None else ((2,), "M")


def _in_pixels(boxes: Tensor, scale: float) -> Tensor:
    """(…, 5)"""
    scaled = boxes * scale
    if boxes.shape[-1] == 5:
        return torch.cat((scaled[..., :4], boxes[..., 4:]), dim=-1)
    return torch.cat((scaled[..., :2], scaled[..., 3:5], boxes[..., 6:7]), dim=-1)


def _infer(
    features: Tensor, boxes: Tensor, images: Tensor | None, rows: int, columns: int, samples: int, *_: bool
) -> Tensor:
    checks.rank("features", features, 4, "(B, C, H, W)")
    checks.dtype("features", features, checks.FLOATS)
    if not all(symbols.holds(side <= _LONGEST_SIDE) for side in features.shape[2:]):
        raise ValueError(f"features must have at most {_LONGEST_SIDE:,} pixels a side, got {tuple(features.shape)}")
    checks.same_device("features", features, boxes=boxes, images=images)
    check_boxes("boxes", boxes, (5,), *_ranks_and_layout(images))
    checks.dtype("boxes", boxes, (compute_dtype(features.dtype),))
    if images is None:
        checks.shape("boxes", boxes, (features.shape[0], *boxes.shape[1:]), "(B, M, 5)")
    else:
        checks.dtype("images", images, checks.INTEGERS)
        checks.shape("images", images, (boxes.shape[0],), "(M,)")
    checks.integer("samples", samples, 0, MOST_SAMPLES)
    for bins in (rows, columns):
        checks.integer("output_size", bins, 1, MOST_SAMPLES)
        if not symbols.holds(bins * samples <= MOST_SAMPLES):
            raise ValueError(f"output_size times samples must be at most {MOST_SAMPLES}, got {bins} × {samples}")
    shape = (math.prod(boxes.shape[:-1]), features.shape[1], rows, columns)
    checks.fits_memory("output_size", math.prod(shape) * features.element_size())
    return empty_image(features, shape)


# The boxes are in pixels, and a `samples` of 0 follows their size. With `any_sides`, a side may be 0, or negative,
# which mirrors the box.
ALIGN = Operator(
    "roi_align_rotated(Tensor features, Tensor boxes, Tensor? images, SymInt rows, SymInt columns, SymInt samples, "
    "bool extend_edges, bool any_sides) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu"),
    infer=_infer,
    reference=reference.roi_align_rotated,
    plan=plan.roi_align_rotated,
)
define_backward(ALIGN, "features")

publish(roi_align_rotated, main=ALIGN)
