"""Weighted sums of rows in Triton. A link adds one source row, times a weight, to one target row; see `op.py`."""

from typing import Any

import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.core.gradient import unpack
from driveops.gpu import layout, row_lists
from driveops.gpu.kernel import Size, aligned, kernel, load_f32, program
from driveops.ops._shared.links import gpu_plan
from driveops.ops._shared.links.gpu_reduce import Links, look_up, reduce_links
from driveops.ops._shared.links.plan import run_length


def sum_links(
    output: Tensor,
    features: Tensor,
    weights: Tensor | None,
    sources: Tensor | None,
    targets: Tensor | None,
    order: Tensor | None,
    starts: Tensor | None,
    size: int,
    area: int | None = None,
) -> None:
    plan = gpu_plan.sum_links(platform_of(output.device), features, weights, sources, targets, order, starts, size)
    if targets is None:
        order = starts = None
    elif order is None:
        order, starts = row_lists.sort_by_row(targets, size)
    links = Links(*map(_dense, (weights, sources, targets, order, starts)))
    reduce_links(plan, features.contiguous(), links, size, "sum", output, winners=None, area=area)


def sum_links_into_planes(output: Tensor, features: Tensor, *rest: Any) -> None:
    *links, images, area = rest
    sum_links(output, features, *links, size=images * area, area=area)  # type: ignore[misc]


def sum_links_backward(
    gradients: list[Tensor],
    grad: Tensor,
    features: Tensor,
    weights: Tensor | None,
    sources: Tensor | None,
    targets: Tensor | None,
    order: Tensor | None,
    starts: Tensor | None,
    size: int,
    needed: list[bool],
) -> None:
    grad_features, grad_weights = unpack(gradients, needed)
    rows, width = features.shape
    grad = grad.contiguous()
    with layout.filling(grad_features) as into:
        if into is not None:  # The same sum, with every link reversed.
            sum_links(into, grad, weights, sources=targets, targets=sources, order=None, starts=None, size=rows)
    if grad_weights is not None:
        links = len(grad_weights)
        source_end = (features.contiguous(), _dense(sources), rows, run_length(links, rows) if sources is None else 1)
        target_end = (grad, _dense(targets), size, run_length(links, size) if targets is None else 1)
        _dot_products(gpu_plan.for_rows(links, width), *source_end, *target_end, width, links, grad_weights)


def sum_links_into_planes_backward(gradients: list[Tensor], grad: Tensor, features: Tensor, *rest: Any) -> None:
    *links, images, area, needed = rest
    rows = layout.as_rows(grad[..., None])
    sum_links_backward(gradients, rows, features, *links, images * area, needed)  # type: ignore[call-arg]


def list_links(output: list[Tensor], targets: Tensor, size: int) -> None:
    order, starts = output
    row_lists.fill_lists(order, starts, row_lists.narrow_keys(targets, size))


def number_points(output: Tensor, index: Tensor, points: int) -> None:
    _number_points(gpu_plan.for_points(len(output)), index.contiguous(), len(output), index.shape[1], points, output)


def _dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


@kernel
def _dot_products(
    features: tl.tensor,
    sources: tl.tensor,
    source_rows: Size,
    source_run: tl.tensor,
    grad: tl.tensor,
    targets: tl.tensor,
    target_rows: Size,
    target_run: tl.tensor,
    width: tl.tensor,
    links: Size,
    products: tl.tensor,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
    STEP: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Writes the dot products of ROWS links' two rows, and 0 for a link that lacks one: the weights' gradient."""
    width = aligned(width, STEP)
    link = program(INDEX) * ROWS + tl.arange(0, ROWS)[:, None]
    source, kept = look_up(sources, link, link < links, source_run, source_rows)
    target, kept = look_up(targets, link, kept, target_run, target_rows)
    total = tl.zeros((ROWS, CHANNELS), tl.float32)
    for first in range(0, width, CHANNELS):
        channel = first + tl.arange(0, CHANNELS)[None, :]
        wanted = kept & (channel < width)
        incoming = load_f32(grad + target * width + channel, wanted)
        total += load_f32(features + source * width + channel, wanted) * incoming
    tl.store(products + link, tl.sum(total, axis=1, keep_dims=True), mask=link < links)


@kernel
def _number_points(
    index: tl.tensor,
    count: Size,
    per_scan: Size,
    points: Size,
    rows: tl.tensor,
    POINTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Turns a block of the (B, per_scan) `index` into `rows` among all B·points, or −1."""
    at = program(INDEX) * POINTS + tl.arange(0, POINTS)
    point = tl.load(index + at, mask=at < count, other=-1)
    row = (at // per_scan).to(tl.int64) * points + point
    tl.store(rows + at, tl.where((point >= 0) & (point < points), row, -1), mask=at < count)
