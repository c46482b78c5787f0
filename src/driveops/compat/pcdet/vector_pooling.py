"""The entry points of `pointnet2_stack_cuda` for vector pooling. A `kind` of 1 is a ball, and any other a cube.

Two of them list what they find in a buffer that the caller has sized by guessing. They write what fits and report the
whole number, and the caller tries again if that was more.
"""

import math

import torch
from torch import Tensor

from driveops.compat.shared.outputs import add_to, check_output, fill
from driveops.core import checks
from driveops.ops._shared import scans
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops._shared.links.op import SUM_LINKS
from driveops.ops.points.neighbours import EDGES
from driveops.ops.points.vector_pooling.op import check_features, pool_all, pool_first
from driveops.ops.points.vector_pooling.searches import NEAREST_IN_RUNS, NEIGHBOURS, Search

_MOST_LOCAL_NEIGHBOURS = 1000  # The compiled kernel has room for no more.


@outside_graphs
def vector_pool_wrapper(
    xyz: Tensor,
    counts: Tensor,
    features: Tensor,
    centres: Tensor,
    centre_counts: Tensor,
    sums: Tensor,
    offsets: Tensor,
    cell_counts: Tensor,
    triples: Tensor,
    cells_x: int,
    cells_y: int,
    cells_z: int,
    radius: float,
    use_xyz: int,
    room: int,
    limit: int,
    kind: int,
    pooling: int,
) -> int:
    """Fills (M, G·c) `sums`, (M, G·3) `offsets` and (M, G) `cell_counts`, and gives the number of points taken.

    Each of those gets a row of (room, 3) `triples`: the point, the centre and the cell. `pooling` 0 adds up all the
    points, and channel i goes to i mod c. `pooling` 1 takes a cell's first point, and the last c channels.
    """
    grid = checks.integers("the grid", (cells_x, cells_y, cells_z), 3, 1)
    cells = math.prod(grid)
    takes_first = checks.integer("pooling", pooling, 0, 1) == 1
    scans.check_search(xyz, centres, counts, centre_counts)
    check_features(xyz, features)
    width = _channels_per_cell("sums", sums, cells, features.shape[1])
    check_output("triples", triples, (checks.integer("room", room, 0), 3), torch.int32)

    radius = checks.number("radius", radius, 0)
    search = Search(xyz, centres, counts, centre_counts, radius, bool(kind == 1), grid, spills=True)
    most = _most(limit, checks.LARGEST_INT)
    groups = features.detach().unflatten(1, (-1, width))
    if takes_first:
        pooled, firsts = pool_first(search, groups[:, -1], most)
        used_cells, rows = EDGES.call(firsts[:, None])
    else:
        folded = groups[:, 0] if groups.shape[1] == 1 else groups.sum(dim=1)
        pooled, rows, used_cells = pool_all(search, folded, most, averages=False)

    fitting = used_cells[: len(triples)]
    outputs = {
        "sums": (sums, pooled.features.view(len(centres), cells * width)),
        "cell_counts": (cell_counts, pooled.counts.view(len(centres), cells)),
        "triples": (triples[: len(fitting)], torch.stack((rows[: len(fitting)], fitting // cells, fitting % cells), 1)),
    }
    if use_xyz:
        outputs["offsets"] = (offsets, pooled.offsets.view(len(centres), cells * 3))
    fill(**outputs)
    return len(rows)


def vector_pool_grad_wrapper(grad: Tensor, cell_counts: Tensor, triples: Tensor, grad_features: Tensor) -> None:
    """That of each cell's mean. It reaches every channel, even where only the last c were taken."""
    checks.rank("cell_counts", cell_counts, 2, "(M, G)")
    checks.rank("grad_features", grad_features, 2, "(N, C)")
    checks.shape("triples", triples, (*triples.shape[:1], 3), "(E, 3)")
    checks.dtype("triples", triples, checks.INTEGERS)
    centres, cells = cell_counts.shape
    points, channels = grad_features.shape
    width = _channels_per_cell("grad", grad, cells, channels)
    checks.shape("grad", grad, (centres, cells * width), "(M, G·c)")
    row, centre, cell = triples.unbind(1)
    for name, index, size in (("points", row, points), ("centres", centre, centres), ("cells", cell, cells)):
        checks.index_within(f"the {name} in triples", index, size)

    shares = grad.reshape(centres * cells, width) / cell_counts.reshape(centres * cells, 1).clamp(min=1)
    sums = SUM_LINKS.call(shares, None, torch.add(cell, centre, alpha=cells), row, None, None, points)
    add_to(grad_features=(grad_features, sums if width == channels else sums.repeat(1, channels // width)))


@outside_graphs
def query_stacked_local_neighbor_idxs_wrapper_stack(
    xyz: Tensor,
    counts: Tensor,
    centres: Tensor,
    centre_counts: Tensor,
    neighbours: Tensor,
    spans: Tensor,
    total: Tensor,
    average: int,
    radius: float,
    limit: int,
    kind: int,
) -> None:
    """Each centre's neighbours are a run of (average·M,) `neighbours`, whose start and length go to (M, 2) `spans`."""
    check_output("neighbours", neighbours, (checks.integer("average", average, 0) * len(centres),), torch.int32)
    radius = checks.number("radius", radius, 0)
    search = Search(xyz, centres, counts, centre_counts, radius, bool(kind == 1), grid=(1, 1, 1), spills=False)
    rows, starts, _, _ = NEIGHBOURS.call(*search, _most(limit, _MOST_LOCAL_NEIGHBOURS), False)
    fitting = rows[: len(neighbours)]
    fill(
        neighbours=(neighbours[: len(fitting)], fitting),
        spans=(spans, torch.stack((starts[:-1], starts.diff()), dim=1)),
        total=(total, starts[-1:]),
    )


def query_three_nn_by_stacked_local_idxs_wrapper_stack(
    xyz: Tensor,
    centres: Tensor,
    targets: Tensor,
    idx: Tensor,
    dist2: Tensor,
    neighbours: Tensor,
    spans: Tensor,
    m: int,
    g: int,
) -> None:
    squares, rows = NEAREST_IN_RUNS.call(xyz, targets, neighbours, spans)
    fill(idx=(idx, rows), dist2=(dist2, squares))


def _channels_per_cell(name: str, pooled: Tensor, cells: int, channels: int) -> int:
    checks.rank(name, pooled, 2, "(M, G·c)")
    width = pooled.shape[1] // cells if cells else 0
    if width == 0 or channels == 0 or channels % width:
        raise ValueError(
            f"{name} must have shape (M, G·c), with G = {cells} and a c that divides the {channels} channels; "
            f"got {tuple(pooled.shape)}"
        )
    return width


def _most(limit: int, otherwise: int) -> int:
    """A `limit` that is not positive is none."""
    limit = checks.integer("limit", limit, -checks.LARGEST_INT)
    return min(limit, otherwise) if limit > 0 else otherwise
