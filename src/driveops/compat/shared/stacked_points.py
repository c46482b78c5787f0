"""Point operators on stacked scans, with PointNet++'s conventions. An index counts from its own scan's first point."""

from torch import Tensor

import driveops
from driveops.compat.shared.outputs import add_gradients, add_to, fill, fill_by, fill_planes
from driveops.core import checks
from driveops.core.backends import is_on_gpu
from driveops.ops._shared.links.gathering import NUMBER_POINTS, links_of_runs
from driveops.ops._shared.links.op import SUM_LINKS
from driveops.ops._shared.links.planes import SUM_INTO_PLANES, has_plane_kernels
from driveops.ops.points.stacks.op import GROUP, RENUMBER


def ball_query(
    centres: Tensor, centre_counts: Tensor, xyz: Tensor, counts: Tensor, idx: Tensor, radius: float, samples: int
) -> None:
    """Spare slots repeat the first hit. A row without one is (−1, 0, 0, …)."""
    found = driveops.ball_query(xyz, centres, radius, samples, counts=counts, query_counts=centre_counts)
    fill(idx=(idx, RENUMBER.call(found, counts, centre_counts, "ball")))


def group_points(features: Tensor, counts: Tensor, indices: Tensor, index_counts: Tensor, output: Tensor) -> None:
    """(N, C) at (M, S) into (M, C, S), with zeros for an index that is outside its scan."""
    checks.rank("features", features, 2, "(N, C)")
    if has_plane_kernels(features):
        checks.rank("index", indices, 2, "(M, S)")
        shape = (indices.shape[0], features.shape[1], indices.shape[1])
        fill_by(GROUP, (features, indices, counts, index_counts), shape, output=output)
    else:
        rows = _rows(indices, counts, index_counts, len(features))
        links = links_of_runs(features, None, rows, indices.shape)
        fill_planes(links, (indices.shape[0], features.shape[1], indices.shape[1]), output=output)


def group_points_backward(
    grad: Tensor, indices: Tensor, index_counts: Tensor, counts: Tensor, grad_features: Tensor
) -> None:
    checks.rank("grad_features", grad_features, 2, "(N, C)")
    rows = _rows(indices, counts, index_counts, len(grad_features))
    checks.shape("grad", grad, (len(indices), grad_features.shape[1], indices.shape[1]), "(M, C, S)")
    if has_plane_kernels(grad):
        unread = grad.new_empty(grad_features.shape)
        arguments = (unread, None, rows, None, None, None, *indices.shape)
        add_gradients(SUM_INTO_PLANES.name, grad, *arguments, needed=[True, False], grad_features=grad_features)
    else:
        sums = SUM_LINKS.call(grad.mT.flatten(0, 1), None, None, rows, None, None, len(grad_features))
        add_to(grad_features=(grad_features, sums))


def _rows(indices: Tensor, counts: Tensor, index_counts: Tensor, points: int) -> Tensor:
    """(M·S,), in the stack of so many points."""
    rows = RENUMBER.call(indices, counts, index_counts, "rows").flatten()
    # Counts that promise too many points are refused. A GPU would only skip those rows, as the sums do anyway.
    return rows if is_on_gpu(rows) else NUMBER_POINTS.call(rows[None], points)
