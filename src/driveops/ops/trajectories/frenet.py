import math

import torch
from torch import Tensor
from torch.nn import functional

from driveops.core import checks
from driveops.core.tensors import compute_dtype
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops._shared.ranking import row_chunks

_LENGTH_LIMITS = (1e-5, 1e10)  # Of a segment, where it divides.


@outside_graphs
def to_frenet(pt: Tensor, poly_line: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Places (…, N, 2) points along (…, K, 2) polylines, each on a segment at its nearest vertex. No gradient.

    Returns:
        The segments' starts, their ends, and the pairs (s, l), each of shape (…, N, 2). s is the distance along the
        line, which may lie beyond its ends, and l the distance to its left.
    """
    _check(pt, poly_line)
    dtype = compute_dtype(torch.promote_types(pt.dtype, poly_line.dtype))
    lines = math.prod(pt.shape[:-2])
    points = pt.detach().to(dtype).reshape(lines, *pt.shape[-2:])
    vertices = poly_line.detach().to(dtype).reshape(lines, *poly_line.shape[-2:])

    segment = _find_segments(points, vertices)
    start = _vertices_at(vertices, segment)
    end = _vertices_at(vertices, segment + 1)
    lengths = vertices.diff(dim=1).square().sum(dim=2).sqrt()
    travelled = functional.pad(lengths.cumsum(dim=1), (1, 0)).gather(1, segment)
    length = lengths.gather(1, segment).clamp(*_LENGTH_LIMITS)
    edge_x, edge_y = (end - start).unbind(2)
    x, y = (points - start).unbind(2)
    along = travelled + (edge_x * x + edge_y * y) / length
    beside = (edge_x * y - edge_y * x) / length
    start, end, places = (each.view(pt.shape).to(pt.dtype) for each in (start, end, torch.stack((along, beside), 2)))
    return start, end, places


def _check(pt: Tensor, poly_line: Tensor) -> None:
    checks.tensors(pt=pt, poly_line=poly_line)
    checks.same_device("pt", pt, poly_line=poly_line)
    for name, tensor in (("pt", pt), ("poly_line", poly_line)):
        checks.dtype(name, tensor, checks.FLOATS)
        if tensor.dim() < 2 or tensor.shape[-1] != 2:
            raise ValueError(f"{name} must have shape (…, points, 2), got {tuple(tensor.shape)}")
    checks.shape("poly_line", poly_line, (*pt.shape[:-2], *poly_line.shape[-2:]), "(the leading axes of pt, K, 2)")
    if poly_line.shape[-2] < 2:
        raise ValueError(f"poly_line must have at least 2 vertices, got {poly_line.shape[-2]}")


def _find_segments(points: Tensor, vertices: Tensor) -> Tensor:
    """The (B, N) segments that leave the nearest vertices, or that enter them where a point lies behind."""
    nearest = _nearest_vertices(points, vertices)
    vertex = _vertices_at(vertices, nearest)
    previous = _vertices_at(vertices, (nearest - 1).clamp(min=0))
    lies_behind = ((points - vertex) * (previous - vertex)).sum(dim=2) > 0
    return (nearest - lies_behind.long()).clamp(0, vertices.shape[1] - 2)


def _nearest_vertices(points: Tensor, vertices: Tensor) -> Tensor:
    """The first of equals. Takes several lines at a time if they are small, and else a few points of one."""
    lines, count, _ = points.shape
    nearest = points.new_empty((lines, count), dtype=torch.int64)
    for some_lines in row_chunks(0, lines, count * vertices.shape[1]):
        vertex_x, vertex_y = vertices[some_lines, None].unbind(3)
        for some_points in row_chunks(0, count, vertex_x.numel()):
            x, y = points[some_lines, some_points, None].unbind(3)
            nearest[some_lines, some_points] = ((x - vertex_x).square_() + (y - vertex_y).square_()).argmin(dim=2)
    return nearest


def _vertices_at(vertices: Tensor, index: Tensor) -> Tensor:
    return vertices.gather(1, index.unsqueeze(2).expand(-1, -1, 2))
