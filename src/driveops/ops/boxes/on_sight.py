"""Suppression among detections that lie along one line of sight from the origin, as a camera's doubles do."""

import torch
from torch import Tensor

from driveops.core import checks
from driveops.ops._shared.boxes.table import by_falling_score, check_boxes
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops._shared.ranking import row_chunks

_BOXES_AT_A_TIME = 256

# mx_driving's constants, to its digits.
_ROOT_OF_THREE = 1.73205
_LARGEST_TURN = 0.523598
_LARGEST_SQUARED_GAP = 25.0
_SQUARED_OFFSET_OF_UNRELATED = 100.0
_RANGE_EPSILON = 1e-4


@outside_graphs
def nms_on_sight(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """The rows of (N, 7) boxes that stay, by falling score.

    A box that stays suppresses a worse one if the nearer centre is within `threshold` of the ray through the farther.
    """
    checks.tensors(boxes=boxes, scores=scores)
    check_boxes("boxes", boxes, (7,), (2,), "N")
    checks.shape("scores", scores, (len(boxes),), "(N,)")
    checks.same_device("boxes", boxes, scores=scores)
    threshold = checks.number("threshold", threshold, minimum=-torch.inf)
    limit = threshold * threshold
    order = by_falling_score(scores)
    poses = boxes.detach()[order][:, [0, 1, 6]].float()

    kept = order.new_empty(0)  # Places in `order`.
    for block in torch.arange(len(order), device=order.device).split(_BOXES_AT_A_TIME):
        for chunk in row_chunks(0, len(kept), len(block)):
            block = block[~(_squared_offsets(poses[kept[chunk]], poses[block]) < limit).any(dim=0)]
        suppresses = (_squared_offsets(poses[block], poses[block]) < limit).triu(diagonal=1)
        kept = torch.cat((kept, block[_survivors(suppresses)]))
    return order[kept]


def _survivors(suppresses: Tensor) -> Tensor:
    """Greedy suppression by an (n, n) matrix. Each round settles at least the next box, and most settle far more."""
    stays = suppresses.new_ones(len(suppresses))
    while True:
        stayed = stays
        stays = ~(suppresses & stayed.unsqueeze(1)).any(dim=0)
        if torch.equal(stays, stayed):
            return stays


def _squared_offsets(a: Tensor, b: Tensor) -> Tensor:
    """For (M, 3) and (N, 3) rows of x, y and angle, the (M, N) squared distances from the line of sight."""
    a_x, a_y, a_angle = a.unsqueeze(1).unbind(2)
    b_x, b_y, b_angle = b.unbind(1)
    are_related = (
        (a_x * b_x + a_y * b_y > 0)
        & ~_is_ahead(a_x, a_y)
        & ~_is_ahead(b_x, b_y)
        & ((a_x - b_x).square() + (a_y - b_y).square() < _LARGEST_SQUARED_GAP)
        & ((a_angle - b_angle).abs() < _LARGEST_TURN)
    )
    squared_range = torch.maximum(a_x.square() + a_y.square(), b_x.square() + b_y.square())
    offsets = (a_x * b_y - a_y * b_x).square() / (squared_range + _RANGE_EPSILON)
    return offsets.where(are_related, _SQUARED_OFFSET_OF_UNRELATED)


def _is_ahead(x: Tensor, y: Tensor) -> Tensor:
    """Within 60° of the x axis."""
    return x > _ROOT_OF_THREE * y.abs() / 3
