import math
from typing import Any

import torch
from torch import Tensor

from driveops.core.trial import Source, Trial, for_backward
from driveops.ops._shared.links import gpu_plan, reference
from driveops.ops._shared.links.op import SUM_LINKS
from driveops.ops._shared.links.plan import count_links, run_length
from driveops.ops._shared.links.planes import SUM_INTO_PLANES

_LINKS_PER_ROW = 2
_LONG_RUN = 5  # More than one step of the kernel.


def like_width(width: int) -> int:
    """A width that builds the same code and ends in the same partial block, but has at most two blocks."""
    block = gpu_plan.MOST_CHANNELS
    return min(width, block + 1 + (width - 1) % block)


def rows_to_fill(source: Source, width: int) -> int:
    return source.programs * gpu_plan.targets_per_program(width) - 1


def skewed_index(source: Source, size: int, dtype: torch.dtype) -> Tensor:
    """Most rows get a few entries and some none. Two get whole chunks, and a few entries are out of range."""
    scattered = source.integers(-2, size + 2, _LINKS_PER_ROW * size)
    crowded = torch.full((source.programs * gpu_plan.CHUNK + gpu_plan.CHUNK // 2,), size // 2)
    busy = torch.full((2 * gpu_plan.CHUNK,), size - 1)
    index = torch.cat((scattered, crowded, busy))
    return index[source.permutation(len(index))].to(dtype)


def _configuration(features: Tensor, weights: Any, sources: Any, targets: Any, *rest: Any) -> tuple[int, int]:
    """The width, and the run of the end that has no index."""
    has_both = sources is not None and targets is not None
    rows = features.shape[0] if sources is None else rest[-1]
    is_single = has_both or run_length(count_links(sources, targets), rows) == 1
    return like_width(features.shape[1]), 1 if is_single else _LONG_RUN


def _links(source: Source, features: Tensor, weights: Any, sources: Any, targets: Any, *rest: Any) -> tuple[Any, ...]:
    width, run = _configuration(features, weights, sources, targets, *rest)
    indexed = rows_to_fill(source, width)
    sources, targets = (
        None if like is None else skewed_index(source, indexed, like.dtype) for like in (sources, targets)
    )
    links = count_links(sources, targets)
    rows = links // run if sources is None else indexed
    size = links // run if targets is None else indexed
    if weights is not None:
        weights = source.normal(links, dtype=weights.dtype)
    is_listed = rest[0] is not None and targets is not None
    order, starts = reference.list_links(targets, size) if is_listed else (None, None)
    return source.normal(rows, width, dtype=features.dtype), weights, sources, targets, order, starts, size


def _planes_configuration(*arguments: Any) -> tuple[int, int]:
    *links, images, area = arguments
    return _configuration(*links, images * area)


def _links_into_planes(source: Source, *arguments: Any) -> tuple[Any, ...]:
    """With the most images of which there are no more than pixels in one, so that blocks straddle images."""
    *links, images, area = arguments
    *links, size = _links(source, *links, images * area)
    images = max(each for each in range(1, math.isqrt(size) + 1) if size % each == 0)
    return *links, images, size // images


def _targets(source: Source, targets: Tensor, _: int) -> tuple[Any, ...]:
    size = source.programs * gpu_plan.POINTS - 2
    return skewed_index(source, size, targets.dtype), size


def _index(source: Source, index: Tensor, _: int) -> tuple[Any, ...]:
    points = 100
    return source.integers(-2, points + 2, source.programs, gpu_plan.POINTS - 1, dtype=index.dtype), points


sum_links = Trial(_configuration, _links)
sum_links_backward = for_backward(sum_links, SUM_LINKS.infer)
sum_links_into_planes = Trial(_planes_configuration, _links_into_planes)
sum_links_into_planes_backward = for_backward(sum_links_into_planes, SUM_INTO_PLANES.infer)
list_links = Trial(configuration=lambda *_: (), make=_targets)
number_points = Trial(configuration=lambda *_: (), make=_index)
