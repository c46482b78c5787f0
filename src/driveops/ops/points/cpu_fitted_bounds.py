"""Tighter bounds on the distances to a node's points, for the queries that the tree's boxes serve badly.

The corners of a box stick out of a slanted line or plane, or of a ring or sphere, so a query at some distance from
such a surface finds ever more boxes nearer than the surface itself. But give each point p a fourth coordinate, |p|².
The squared distance |p|² − 2 p·q + |q|² to a query q is then linear in the four coordinates, and all those surfaces are
flat. So each coordinate is fitted to the earlier ones by least squares, and we keep the range of what is left over, its
residual. The bounds hold whatever the slopes of that fit are; good slopes only make them tight.

A node is fitted when a query first asks for it, in f64, and with the centre of its box as the origin.
"""

import math
from typing import NamedTuple

import torch

from driveops.cpu.kernel import Scratch, helper, inline
from driveops.cpu.vector import Buffer
from driveops.ops.points.cpu_tree import Point, Tree

_Lifted = tuple[float, float, float, float]  # x, y, z and x² + y² + z².

_POINTS_TO_FIT = 32  # The slopes come from a sample of about this many.
_F32_ROUNDING = 4e-7  # Of a squared distance, relative to it.
_F32_UNDERFLOW = 1e-37
_F64_ROUNDING = 1e-13  # Of a bound, relative to its largest terms.


class Fits(NamedTuple):
    """One core's fits, for the nodes of one tree at a time."""

    is_fitted: Buffer  # (nodes,)
    slopes: Buffer  # (nodes, 4, 4): below the diagonal, of the row's coordinate on the column's residual.
    ranges: Buffer  # (nodes, 4, 2): each residual's lowest and highest value.
    magnitudes: Buffer  # (nodes,): of the terms of a bound, which its rounding error goes with.


def scratch_for_fits(leaves: int) -> Fits:
    nodes = 2 * leaves
    is_fitted = Scratch(nodes, torch.int64)
    slopes, ranges, magnitudes = (Scratch(nodes * size, torch.float64) for size in (16, 8, 1))
    return Fits(is_fitted, slopes, ranges, magnitudes)  # type: ignore[arg-type]


@inline
def forget_fits(fits: Fits, tree: Tree) -> None:
    """Before the first query in a tree."""
    for node in range(2 * tree.leaves):
        fits.is_fitted[node] = 0


@inline
def fitted_bounds(fits: Fits, tree: Tree, node: int, query: Point) -> tuple[float, float]:
    """The least and the greatest squared distance that a point of the node can be given. An overflow gives NaN."""
    if not fits.is_fitted[node]:
        _fit(fits, tree, node)
    slopes = fits.slopes + 16 * node
    ranges = fits.ranges + 8 * node
    x, y, z, square = _lift(query, _centre(tree, node))
    # What each residual is multiplied by in the squared distance.
    weights = (
        slopes[12] - 2 * (x + y * slopes[4] + z * slopes[8]),
        slopes[13] - 2 * (y + z * slopes[9]),
        slopes[14] - 2 * z,
        1.0,
    )
    middle = square
    reach = _F64_ROUNDING * (square + fits.magnitudes[node]) + _F32_UNDERFLOW
    for axis in range(4):
        low = ranges[2 * axis]
        high = ranges[2 * axis + 1]
        middle += weights[axis] * (high + low) / 2
        reach += abs(weights[axis]) * (high - low) / 2
    if not reach < math.inf:
        return math.nan, math.nan
    return (middle - reach) * (1 - _F32_ROUNDING), (middle + reach) * (1 + _F32_ROUNDING)


@inline
def _centre(tree: Tree, node: int) -> Point:
    box = tree.boxes + 6 * node
    return 0.5 * box[0] + 0.5 * box[3], 0.5 * box[1] + 0.5 * box[4], 0.5 * box[2] + 0.5 * box[5]


@inline
def _lift(point: Point, origin: Point) -> _Lifted:
    x = point[0] - origin[0]
    y = point[1] - origin[1]
    z = point[2] - origin[2]
    return x, y, z, x * x + y * y + z * z


@inline
def _point_in(tree: Tree, leaf: int, slot: int) -> Point:
    at = tree.slots + (3 * leaf * tree.leaf_size + slot)
    return at[0], at[tree.leaf_size], at[2 * tree.leaf_size]


@helper
def _fit(fits: Fits, tree: Tree, node: int) -> None:
    leaves = 1
    while node * leaves < tree.leaves:
        leaves *= 2
    first_leaf = node * leaves - tree.leaves
    origin = _centre(tree, node)
    slopes = fits.slopes + 16 * node
    ranges = fits.ranges + 8 * node
    _sample_covariance(tree, first_leaf, leaves, origin, covariance=slopes, sums=ranges)
    _solve_slopes(slopes)
    _measure_residuals(tree, first_leaf, leaves, origin, slopes, ranges)
    fits.magnitudes[node] = _magnitude(slopes, ranges)
    fits.is_fitted[node] = 1


@inline
def _sample_covariance(
    tree: Tree, first_leaf: int, leaves: int, origin: Point, covariance: Buffer, sums: Buffer
) -> None:
    """Fills the (4, 4) `covariance`, up to a factor. `sums` is scratch."""
    for row in range(4):
        sums[row] = 0.0
        for column in range(4):
            covariance[4 * row + column] = 0.0
    count = 0
    slots = leaves * tree.leaf_size
    for place in range(0, slots, (slots // _POINTS_TO_FIT) | 1):
        lifted = _lift(_point_in(tree, first_leaf + place // tree.leaf_size, place % tree.leaf_size), origin)
        if math.isnan(lifted[0]):
            continue
        count += 1
        for row in range(4):
            sums[row] += lifted[row]
            for column in range(4):
                covariance[4 * row + column] += lifted[row] * lifted[column]
    for row in range(4):
        for column in range(4):
            covariance[4 * row + column] -= sums[row] * sums[column] / count


@inline
def _solve_slopes(matrix: Buffer) -> None:
    """From the covariance, in place, by Gaussian elimination: the L of its LDLᵀ decomposition."""
    noise = _F64_ROUNDING * (matrix[0] + matrix[5] + matrix[10])
    for pivot in range(3):
        variance = matrix[5 * pivot]
        for row in range(pivot + 1, 4):
            slope = matrix[4 * row + pivot] / variance if variance > noise else 0.0
            matrix[4 * row + pivot] = slope
            for column in range(pivot + 1, 4):
                matrix[4 * row + column] -= slope * matrix[4 * pivot + column]


@inline
def _measure_residuals(tree: Tree, first_leaf: int, leaves: int, origin: Point, slopes: Buffer, ranges: Buffer) -> None:
    for axis in range(4):
        ranges[2 * axis] = math.inf
        ranges[2 * axis + 1] = -math.inf
    for leaf in range(first_leaf, first_leaf + leaves):
        for slot in range(tree.leaf_size):
            x, y, z, square = _lift(_point_in(tree, leaf, slot), origin)
            if math.isnan(x):
                break
            y -= slopes[4] * x
            z -= slopes[8] * x + slopes[9] * y
            square -= slopes[12] * x + slopes[13] * y + slopes[14] * z
            if not abs(square) < math.inf:  # An overflow in any residual ends up in this one.
                ranges[0] = math.nan
                return
            for axis, residual in enumerate((x, y, z, square)):
                ranges[2 * axis] = min(ranges[2 * axis], residual)
                ranges[2 * axis + 1] = max(ranges[2 * axis + 1], residual)


@inline
def _magnitude(slopes: Buffer, ranges: Buffer) -> float:
    total = 0.0
    for row in range(4):
        terms = abs(ranges[2 * row]) + abs(ranges[2 * row + 1])
        for column in range(row):
            terms += abs(slopes[4 * row + column]) * (abs(ranges[2 * column]) + abs(ranges[2 * column + 1]))
        total += terms * terms if row < 3 else terms  # The last row is a square already.
    return total
