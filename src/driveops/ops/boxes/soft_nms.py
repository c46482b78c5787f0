"""Soft suppression of upright boxes (x1, y1, x2, y2), and the groups that plain suppression forms.

The definition takes one box at a time: the best one that is left keeps its score, and lowers those of the boxes that
it overlaps. Scores only fall, so a box that no better one overlaps has its last score already, and a round here takes
many such boxes at once.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.tensors import compute_dtype, widest_dtype
from driveops.ops._shared.boxes.table import by_falling_score, check_boxes
from driveops.ops._shared.graph_break import outside_graphs

METHODS = ("naive", "linear", "gaussian")
_PAIRS_AT_A_TIME = 1 << 22
_MOST_LEADERS = 96  # The best boxes, among which a round looks. It compares each of them with each.


@outside_graphs
def soft_nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, sigma: float, min_score: float, method: str, offset: int
) -> tuple[Tensor, Tensor]:
    """The kept rows of (N, 4) boxes as int64, best first, and their lowered scores.

    Args:
        scores: (N,). Of equal scores the first is the better. A box whose score is NaN is dropped.
        min_score: A box is dropped once it is below this, unless it is the best of all.
        method: What a score is multiplied by. From `iou_threshold` on, "naive" takes 0 and "linear" 1 − IoU.
            "gaussian" always takes exp(−IoU² / sigma).
        offset: Added to each side: 1 for corners that name their last pixel, else 0.
    """
    boxes = _checked(boxes, scores)
    decay = _decay(method, checks.number("iou_threshold", iou_threshold, -torch.inf), sigma)
    min_score = checks.number("min_score", min_score, -torch.inf)
    if checks.integer("offset", offset, minimum=0, maximum=1):
        boxes = boxes + boxes.new_tensor((0, 0, 1, 1))
    scores = scores.detach().to(compute_dtype(scores.dtype))
    rows = (~scores.isnan()).nonzero().squeeze(1)
    scores = scores[rows]
    if len(rows) == 0:
        return rows, scores
    if min_score <= 0 and (scores < 0).any():  # A negative score rises, so no box is certain before its turn.
        return _take_in_rounds(boxes, rows, scores, decay, min_score, most_leaders=1)
    is_candidate = scores >= min_score
    is_candidate[scores.argmax()] = True
    kept, lowered = _take_in_rounds(boxes, rows[is_candidate], scores[is_candidate], decay, min_score, _MOST_LEADERS)
    kept, by_row = kept.sort()
    lowered, by_score = lowered[by_row].sort(descending=True, stable=True)
    return kept[by_score], lowered


@outside_graphs
def suppression_groups(boxes: Tensor, scores: Tensor, iou_threshold: float) -> tuple[Tensor, Tensor]:
    """Each kept box with the boxes that it suppresses, which it does from `iou_threshold` on.

    Returns:
        The (N,) rows, group after group, and the size of each group. The groups and their members go from the best to
        the worst, with NaN as −inf.
    """
    boxes = _checked(boxes, scores)
    ranked = by_falling_score(scores.detach())
    if len(ranked) == 0:
        return ranked, ranked
    boxes = boxes[ranked]
    distinct_scores = torch.arange(len(boxes), 0, -1, dtype=widest_dtype(boxes.device), device=boxes.device)
    kept, _ = soft_nms(boxes, distinct_scores, iou_threshold, sigma=1, min_score=1, method="naive", offset=0)
    suppressors = boxes[kept]
    pieces = boxes.split(max(1, _PAIRS_AT_A_TIME // len(kept)))
    groups = torch.cat([(_ious(piece, suppressors) >= iou_threshold).byte().argmax(dim=1) for piece in pieces])
    groups[kept] = torch.arange(len(kept), device=kept.device)  # A box without area does not overlap itself.
    return ranked[groups.argsort(stable=True)], groups.bincount()


def _checked(boxes: Tensor, scores: Tensor) -> Tensor:
    """The boxes, ready to compute with."""
    check_boxes("boxes", boxes, (4,), (2,), "N")
    checks.shape("scores", scores, (len(boxes),), "(N,)")
    checks.dtype("scores", scores, checks.FLOATS)
    checks.same_device("boxes", boxes, scores=scores)
    return boxes.detach().to(compute_dtype(boxes.dtype))


def _decay(method: str, iou_threshold: float, sigma: float) -> Callable[[Tensor], Tensor]:
    """From IoUs to the factors of the scores."""
    checks.one_of("method", method, METHODS)
    if method == "naive":
        return lambda ious: (ious < iou_threshold).to(ious.dtype)
    if method == "linear":
        return lambda ious: torch.where(ious < iou_threshold, 1, 1 - ious)
    width = checks.number("sigma", sigma, torch.finfo(torch.float32).tiny)
    return lambda ious: torch.exp(ious.square() / -width)


def _take_in_rounds(
    boxes: Tensor, rows: Tensor, scores: Tensor, decay: Callable[[Tensor], Tensor], min_score: float, most_leaders: int
) -> tuple[Tensor, Tensor]:
    """Of the ascending `rows` and their `scores`: those that are kept and their last scores, round after round."""
    kept = []
    lowered = []
    while len(rows):
        left = boxes[rows]
        leader_count = max(1, min(most_leaders, _PAIRS_AT_A_TIME // len(rows)))
        leaders = scores.argsort(descending=True, stable=True)[:leader_count]
        lowers = decay(_ious(left[leaders], left[leaders])) < 1
        taken = leaders[~lowers.triu(diagonal=1).any(dim=0)]
        kept.append(rows[taken])
        lowered.append(scores[taken])
        scores = scores * decay(_ious(left[taken], left)).prod(dim=0)
        stays = scores >= min_score
        stays[taken] = False
        rows = rows[stays]
        scores = scores[stays]
    return torch.cat(kept), torch.cat(lowered)


def _ious(a: Tensor, b: Tensor) -> Tensor:
    """(N, M) of (N, 4) and (M, 4) boxes. It is 0 for a box that has no area or is not finite."""
    a_left, a_top, a_right, a_bottom = a.T[:, :, None]
    b_left, b_top, b_right, b_bottom = b.T.contiguous()
    widths = torch.minimum(a_right, b_right) - torch.maximum(a_left, b_left)
    heights = torch.minimum(a_bottom, b_bottom) - torch.maximum(a_top, b_top)
    shared = widths.relu_() * heights.relu_()
    areas = (a_right - a_left) * (a_bottom - a_top) + (b_right - b_left) * (b_bottom - b_top)
    return (shared / (areas - shared)).nan_to_num_(0)
