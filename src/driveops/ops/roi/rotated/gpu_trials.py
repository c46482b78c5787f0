from typing import Any

import torch
from torch import Tensor

from driveops.core.plan import ceil_div
from driveops.core.tensors import dense_image, empty_image, is_channels_last
from driveops.core.trial import Source, Trial, for_backward

_BATCH = 2
_BINS = (3, 6)  # More than one program's.


def _configuration(features: Tensor, boxes: Tensor, images: Tensor | None, *rest: Any) -> tuple[Any, ...]:
    extend_edges = rest[-2]
    return features.shape[1], is_channels_last(features), images is None, extend_edges


def _scene(source: Source, features: Tensor, boxes: Tensor, images: Tensor | None, *rest: Any) -> tuple[Any, ...]:
    """Bins have one sample or two along a side. Some boxes overhang the map, and one is void.

    Positions are rounded as in the reference, so a sample near the edge of the map does no harm.
    """
    per_image = ceil_div(source.programs, 2 * _BATCH) + 1
    made = source.normal(_BATCH, features.shape[1], 11, 13, dtype=features.dtype)
    made = dense_image(made, is_channels_last(features))
    centres = source.uniform(0, 12, _BATCH, per_image, 2, dtype=boxes.dtype)
    sides = source.uniform(1, 6, _BATCH, per_image, 2, dtype=boxes.dtype) * torch.tensor([2, 1])
    sides[0, 0, 0] = 0
    boxes = torch.cat((centres, sides, source.uniform(-4, 4, _BATCH, per_image, 1, dtype=boxes.dtype)), dim=2)
    if images is not None:
        boxes = boxes.flatten(0, 1)
        images = source.integers(0, _BATCH, len(boxes), dtype=images.dtype)
    return made, boxes, images, *_BINS, 0, *rest[-2:]


def _output(features: Tensor, boxes: Tensor, *_: Any) -> Tensor:
    return empty_image(features, (boxes.shape[:-1].numel(), features.shape[1], *_BINS))


roi_align_rotated = Trial(_configuration, _scene)
roi_align_rotated_backward = for_backward(roi_align_rotated, _output)
