"""A unit is one scan's block of channels, as many as a vector holds.

Its planes are turned into a table with a vector for each point, which stays in the cache. The results are gathered from
that as vectors, and transposed in registers on their way out. The gradient goes the same way backwards.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import checks, settings
from driveops.core.plan import MOST_LANES, Plan, ceil_div, streaming_plan
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, clear, fma, lanes, load, splat, store
from driveops.ops._shared.links.cpu_squares import read_square, write_square

_FEW_CHANNELS = 4  # Up to so many are not worth a table.


class Links(NamedTuple):
    """Place m of scan b is the sum of the `terms` points ``index[b, m]``, each times its weight if it `has_weights`."""

    indices: Buffer  # (B, places, terms)
    weights: Buffer
    has_weights: int
    terms: int
    places: int
    points: int
    channels: int


def gather_planes(output: Tensor, features: Tensor, index: Tensor, weights: Tensor | None, _: bool) -> None:
    if output.numel() == 0:
        return
    links = _links(features, index, weights)
    if weights is None and links.terms == 1 and (links.channels <= _FEW_CHANNELS or 2 * links.places < links.points):
        plan = streaming_plan("plane", len(index) * links.channels, 2 * links.places, settings.current_platform())
        _pick(plan, links, features.contiguous(), output)
    else:
        _gather(_plan(index, links), links, features.contiguous(), *_scratch(features), output)


def gather_planes_backward(
    gradients: list[Tensor], grad: Tensor, features: Tensor, index: Tensor, weights: Tensor | None, *_: object
) -> None:
    if gradients and features.numel():
        links = _links(features, index, weights)
        with layout.filling(gradients[0]) as into:
            _spread(_plan(index, links), links, grad.contiguous(), *_scratch(features), into)


def _links(features: Tensor, index: Tensor, weights: Tensor | None) -> Links:
    dtype = compute_dtype(features.dtype)
    factors = torch.empty(0, dtype=dtype, device="cpu") if weights is None else layout.dense(weights, dtype)
    _, places, terms = index.shape
    _, channels, points = features.shape
    return Links(index.contiguous(), factors, weights is not None, terms, places, points, channels)  # type: ignore[arg-type]


def _plan(index: Tensor, links: Links) -> Plan:
    blocks = len(index) * ceil_div(links.channels, MOST_LANES)
    work = MOST_LANES * (links.points + links.places * (1 + links.terms))
    return streaming_plan("block of channels", blocks, work, settings.current_platform())


def _scratch(features: Tensor) -> tuple[Scratch, Scratch, Scratch]:
    """The table, which ends with room for a whole square; and two squares."""
    dtype = compute_dtype(features.dtype)
    elements = (features.shape[2] + MOST_LANES) * MOST_LANES
    checks.fits_memory("features", elements * dtype.itemsize)
    return Scratch(elements, dtype), Scratch(MOST_LANES**2, dtype), Scratch(MOST_LANES**2, dtype)


@inline
def _is_point(links: Links, point: int) -> bool:
    return (point >= 0) & (point < links.points)


@inline
def _block_of(links: Links, unit: int) -> tuple[int, int, int]:
    """Its scan, and where its planes start and stop among those of all scans."""
    scan, block = divmod(unit, (links.channels + MOST_LANES - 1) // MOST_LANES)
    first = scan * links.channels + block * MOST_LANES
    return scan, first, min(first + MOST_LANES, (scan + 1) * links.channels)


@kernel
def _pick(share: Share, links: Links, features: Buffer, output: Buffer) -> None:
    """Gathers each plane by itself."""
    for plane in range(share.start, share.stop):
        indices = links.indices + plane // links.channels * links.places
        values = features + plane * links.points
        into = output + plane * links.places
        for place in range(links.places):
            point = indices[place]
            into[place] = values[point] if _is_point(links, point) else 0.0


@kernel
def _gather(
    share: Share, links: Links, features: Buffer, table: Buffer, square: Buffer, spare: Buffer, output: Buffer
) -> None:
    side = lanes(table)
    for unit in range(share.start, share.stop):
        scan, first_plane, stop_plane = _block_of(links, unit)
        for plane in range(first_plane, stop_plane, side):
            planes = min(side, stop_plane - plane)
            for point in range(0, links.points, side):
                source = features + (plane * links.points + point)
                read_square(source, links.points, planes, links.points - point, spare, table + point * side)
            for place in range(0, links.places, side):
                count = min(side, links.places - place)
                _sum_square(links, scan * links.places + place, count, table, square)
                write_square(square, spare, output + (plane * links.places + place), links.places, planes, count)


@inline
def _sum_square(links: Links, first_place: int, count: int, table: Buffer, square: Buffer) -> None:
    side = lanes(table)
    if links.terms == 1 and not links.has_weights:
        for row in range(count):
            point = links.indices[first_place + row]
            store(square, row * side, load(table, point * side) if _is_point(links, point) else splat(table, 0.0))
        return
    for row in range(count):
        total = splat(table, 0.0)
        for link in range((first_place + row) * links.terms, (first_place + row + 1) * links.terms):
            point = links.indices[link]
            if _is_point(links, point):
                total = fma(load(table, point * side), links.weights[link] if links.has_weights else 1.0, total)
        store(square, row * side, total)


@kernel
def _spread(
    share: Share, links: Links, grad: Buffer, table: Buffer, square: Buffer, spare: Buffer, grad_features: Buffer
) -> None:
    side = lanes(table)
    for unit in range(share.start, share.stop):
        scan, first_plane, stop_plane = _block_of(links, unit)
        for plane in range(first_plane, stop_plane, side):
            planes = min(side, stop_plane - plane)
            clear(table, (links.points + side) * side)
            for place in range(0, links.places, side):
                count = min(side, links.places - place)
                read_square(grad + (plane * links.places + place), links.places, planes, count, spare, square)
                _add_square(links, scan * links.places + place, count, square, table)
            for point in range(0, links.points, side):
                into = grad_features + (plane * links.points + point)
                write_square(table + point * side, spare, into, links.points, planes, links.points - point)


@inline
def _add_square(links: Links, first_place: int, count: int, square: Buffer, table: Buffer) -> None:
    side = lanes(table)
    for row in range(count):
        incoming = load(square, row * side)
        for link in range((first_place + row) * links.terms, (first_place + row + 1) * links.terms):
            point = links.indices[link]
            if _is_point(links, point):
                weight = links.weights[link] if links.has_weights else 1.0
                store(table, point * side, fma(incoming, weight, load(table, point * side)))
