"""PointNet++'s entry points for a batch, as far as several libraries have them. Features are (B, C, N)."""

from torch import Tensor

from driveops.compat.shared.outputs import add_gradients, add_to, fill_by, fill_planes
from driveops.core import checks
from driveops.ops._shared.links.planes import has_plane_kernels
from driveops.ops.points.gathering_backward import features_gradient
from driveops.ops.points.neighbours import NEAREST, query_shell
from driveops.ops.points.planes import op as planes
from driveops.ops.points.stacks.op import RENUMBER


def find_in_balls(centres: Tensor, xyz: Tensor, radius: float, samples: int, min_radius: float | None = None) -> Tensor:
    """Spare slots repeat the first hit, or are 0. With a `min_radius`, a point on the centre is always a hit."""
    is_shell = min_radius is not None
    found = query_shell(xyz, centres, radius, samples, min_radius or 0.0, None, None, with_centre=is_shell)
    return RENUMBER.call(found.flatten(0, -2), None, None, "ball").clamp(min=0).view_as(found)


def find_three_nearest(queries: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Their squared distances and indices. A missing neighbour is index 0 at infinity."""
    squares, index = NEAREST.call(known, queries, None, None, 3)
    return squares, index.clamp(min=0)


def group_points(features: Tensor, indices: Tensor, output: Tensor) -> None:
    """At (B, …) into (B, C, …)."""
    _gather(features, indices, None, output)


def group_points_backward(grad: Tensor, indices: Tensor, grad_features: Tensor) -> None:
    checks.shape("grad", grad, (*grad_features.shape[:2], *indices.shape[1:]), "(B, C, …)")
    _spread(grad, indices, None, grad_features)


def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor, output: Tensor) -> None:
    """At (B, M, 3) into (B, C, M)."""
    _gather(features, indices, weight, output)


def three_interpolate_backward(grad: Tensor, indices: Tensor, weight: Tensor, grad_features: Tensor) -> None:
    checks.shape("grad", grad, (*grad_features.shape[:2], *indices.shape[1:-1]), "(B, C, M)")
    _spread(grad, indices, weight, grad_features)


def _gather(features: Tensor, indices: Tensor, weights: Tensor | None, output: Tensor) -> None:
    if has_plane_kernels(features):
        fill_by(planes.GATHER, *planes.read_arguments(features, indices, weights), output=output)
    else:
        fill_planes(*planes.as_links(features, indices, weights), output=output)


def _spread(grad: Tensor, indices: Tensor, weights: Tensor | None, grad_features: Tensor) -> None:
    """Adds a (B, C, …) gradient to the (B, C, N) features that were read at `indices`."""
    checks.rank("grad_features", grad_features, 3, "(B, C, N)")
    batch, _, points = grad_features.shape
    checks.shape("indices", indices, (batch, *indices.shape[1:]), "(B, …)")
    if has_plane_kernels(grad):
        unread = grad.new_empty(grad_features.shape)
        arguments, _ = planes.read_arguments(unread, indices, weights, checks_index=False)
        flat = grad.reshape(*grad.shape[:2], arguments[1].shape[1])
        add_gradients(planes.GATHER.name, flat, *arguments, needed=[True], grad_features=grad_features)
    else:
        add_to(grad_features=(grad_features, features_gradient(grad.movedim(1, -1), indices, weights, points).mT))
