import json
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import driveops
from driveops.data import read_frame
from driveops.ops.boxes.foreground import box_iof_bev
from driveops.ops.boxes.points import find_into
from driveops.ops.boxes.samples import boxes
from tests.ops.boxes.oracle import polygons, shapely_iou
from tests.support import assert_close, assert_equal


@pytest.fixture(params=["kernel", "reference"])
def on(request, device):
    """The device, with each backend in turn."""
    if request.param == "kernel":
        yield device
    else:
        with driveops.backend("reference"):
            yield device


def test_by_hand(on):
    """A square and itself turned by 45° share an octagon. The third box covers a quarter of it, and half its height."""
    square = torch.tensor([[0.0, 0, 0, 2, 2, 2, 0]], device=on)
    others = torch.tensor([[0, 0, 0, 2, 2, 2, math.pi / 4], [2, 0, 0, 2, 2, 2, 0], [1, 1, 1, 2, 2, 2, 0]], device=on)
    assert_close(driveops.box_overlap_bev(square, others), torch.tensor([[8 * (math.sqrt(2) - 1), 0, 1]]))
    assert_close(driveops.box_iou_bev(square, others), torch.tensor([[math.sqrt(0.5), 0, 1 / 7]]))
    assert_close(driveops.box_iou_3d(square, others), torch.tensor([[math.sqrt(0.5), 0, 1 / 15]]))


def test_yaw_is_counter_clockwise(on):
    beam, corner = torch.tensor([[[0, 0, 10, 1, math.pi / 4]], [[2, 2, 0.5, 0.5, 0]]], device=on)
    assert_close(driveops.box_overlap_bev(beam, corner), torch.tensor([[0.25]]))


TURNED = (0, 0, 180.6422271729, 136.3633728027, 0.9559648633)


@pytest.mark.parametrize(
    ("a", "b", "iou", "within"),
    [
        (TURNED, TURNED, 1, 1e-6),
        ((135.07, 406.72, 7.9445e-7, 1971.1, 1.7708), (151.008, 436.2173, 302.0159, 313.7347, 3.1184), 2.6e-9, 5e-11),
        ((46.83, 44.03, 3.9, 1.63, 0), (46.83, 44.03, 1.63, 3.9, 1.45), 0.85483, 1e-5),
        ((0, 0, 1e-5, 1e-5, 0), (2e-5, 0, 1e-5, 1e-5, 1), 0, 0),
        *[
            ((0, 0, *size, 0), (0, 0, 2, 2, 0), 0, 0)
            for size in ((-2, 2), (-2, -2), (0, 0), (math.inf, 1), (math.nan, 1))
        ],
    ],
)
def test_pairs_that_broke_other_libraries(on, a, b, iou, within):
    pair = torch.tensor([a, b], dtype=torch.float32, device=on, requires_grad=True)
    both_ways = driveops.box_iou_bev(pair, pair.flip(0), aligned=True)
    assert both_ways.tolist() == pytest.approx([iou, iou], abs=within)
    assert driveops.box_iou_bev(pair[:1], pair[1:]).item() == pytest.approx(iou, abs=within)
    (gradient,) = torch.autograd.grad(both_ways.sum(), pair)
    assert gradient.isfinite().all()
    assert iou or not gradient.any()


@given(st.sampled_from([0, 1e-7, 1e-5, 1e-3, 1]), st.integers(0, 4), st.sampled_from([0, 0.5, 1]), st.booleans())
def test_near_degenerate_pairs_match_shapely(on, noise, quarter_turns, slide, swap_sides):
    """Boxes that coincide, share an edge or lie end to end, and the same with a little noise."""
    a = boxes(60, spread=30, flat=True)
    b = a[:, [0, 1, 3, 2, 4]] if swap_sides else a.clone()
    b[:, :2] += slide * a[:, 2:3] * torch.stack((a[:, 4].cos(), a[:, 4].sin()), dim=1)
    b[:, 4] += quarter_turns * math.pi / 2
    b += noise * torch.rand_like(b)
    ours = driveops.box_iou_bev(a.to(on), b.to(on), aligned=True).cpu()
    assert ((ours >= 0) & (ours <= 1)).all()
    torch.testing.assert_close(ours.double(), shapely_iou(polygons(a), polygons(b)), rtol=0, atol=2e-6)


def test_every_pair_matches_shapely(on):
    a, b = boxes(40, flat=True), boxes(50, flat=True)
    expected = shapely_iou(polygons(a)[:, None], polygons(b))
    ours = driveops.box_iou_bev(a.to(on), b.to(on))
    assert_close(ours, expected.float())
    assert_equal(ours == 0, expected == 0)


@pytest.mark.parametrize("turn", [0, math.pi / 2, math.pi])
def test_gradients_of_parallel_boxes(on, turn):
    a, b = boxes(2, 8, spread=0.7).double().to(on)
    b[:, 6] = a[:, 6] + turn
    assert torch.autograd.gradcheck(
        lambda a, b: driveops.box_iou_3d(a, b, aligned=True), (a.requires_grad_(), b.requires_grad_()), atol=1e-5
    )


def test_descent_on_the_iou_finds_the_target():
    target = boxes(20)
    guess = (target + 0.2 * torch.randn_like(target)).requires_grad_()
    optimiser = torch.optim.Adam([guess], lr=0.005)
    for _ in range(200):
        optimiser.zero_grad()
        (1 - driveops.box_iou_3d(guess, target, aligned=True)).sum().backward()
        optimiser.step()
    assert driveops.box_iou_3d(guess, target, aligned=True).min() > 0.95


def test_nms_by_hand(on):
    """Neighbours have an IoU of 1/3. A box that is itself suppressed suppresses nothing."""
    row = torch.tensor([[x, 0.0, 2, 1, 0] for x in (0, 1, 2, 9, 9)], device=on)
    scores = torch.tensor([0.9, 0.8, 0.7, math.nan, 0.9], device=on)
    assert driveops.nms_bev(row, scores, 0.3).tolist() == [0, 4, 2]
    assert driveops.nms_bev(row, scores, 0.4).tolist() == [0, 4, 1, 2]
    assert driveops.nms_bev(row, scores, 1).tolist() == [0, 4, 1, 2, 3]
    labels = torch.tensor([7, -1, -1, 0, 1], device=on)
    assert driveops.nms_bev(row, scores, 0.3, labels=labels).tolist() == [0, 4, 1, 3]


@pytest.mark.parametrize("classes", [1, 3, 2000])
@pytest.mark.parametrize("spread", [0, 5, 60])
def test_the_tree_hides_no_rival(classes, spread):
    """Sizes differ a thousandfold, and some boxes are void or far away."""
    flat, scores = boxes(700, spread=spread, flat=True).double(), torch.rand(700)
    flat[:, 2:4] *= 10 ** (3 * torch.rand(700, 1) - 1.5)
    flat[::50, 0], flat[7::90, 2], flat[9::70, 1] = 1e300, 0, math.nan
    labels, ious, kept = torch.randint(classes, (700,)), driveops.box_iou_bev(flat, flat), []
    for index in scores.argsort(descending=True).tolist():
        kept += [index] * bool(((ious[kept, index] <= 1e-3) | (labels[kept] != labels[index])).all())
    assert driveops.nms_bev(flat, scores, 1e-3, labels=labels).tolist() == kept


def test_nms_is_greedy_on_shapelys_overlaps(on):
    flat, scores, kept = boxes(120, spread=4, flat=True), torch.randint(30, (120,)).float(), []
    ious = shapely_iou(polygons(flat)[:, None], polygons(flat))
    for index in sorted(range(120), key=lambda index: -scores[index]):
        kept += [index] * bool((ious[index, kept] <= 0.25).all())
    assert driveops.nms_bev(flat.to(on), scores.to(on), 0.25).tolist() == kept


def test_axis_aligned_nms_matches_torchvision(on):
    flat, scores, labels = boxes(100, spread=3, flat=True), torch.rand(100), torch.randint(3, (100,))
    corners = torch.cat((flat[:, :2] - flat[:, 2:4] / 2, flat[:, :2] + flat[:, 2:4] / 2), dim=1)
    expected = pytest.importorskip("torchvision").ops.batched_nms(corners + 50, scores, labels, 0.3)
    assert_equal(driveops.nms_bev(flat.to(on), scores.to(on), 0.3, labels=labels.to(on), rotated=False), expected)


def test_points_by_hand(on):
    solids = torch.tensor([[0.0] * 7, [0, 0, 0, 2, 2, 2, 0], [0, 0, 0, 8, 1, 1, math.pi / 4]], device=on)
    points = torch.tensor([[0, 0, 0], [1, -1, 1], [2, 2, 0], [2, -2, 0], [0, 0, 1.01], [0, 0, math.nan]], device=on)
    assert driveops.points_in_boxes(points, solids).tolist() == [1, 1, 2, -1, -1, -1]
    assert driveops.points_in_boxes_mask(points, solids)[:3].tolist() == [[0, 1, 1], [0, 1, 0], [0, 0, 1]]


def test_the_kitti_labels_count_their_points(real_data, on):
    frame, labels = read_frame(real_data / "kitti"), json.loads((real_data / "kitti/frame.json").read_text())["boxes"]
    counts = driveops.points_in_boxes_mask(frame.points.to(on), frame.boxes.to(on)).sum(dim=0)
    assert counts.tolist() == [label["lidar_points"] for label in labels] == [1325, 1900, 881, 659, 55, 162]


def test_the_kernel_writes_int32_where_it_fits():
    points = torch.randn(2, 50, 3)
    solids = boxes(2, 19, spread=1)
    flags = torch.full((2, 50, 19), 7, dtype=torch.int32)
    assert not find_into(flags, points, solids, every_box=False)
    assert find_into(flags, points, solids, every_box=True)
    assert torch.equal(flags, driveops.points_in_boxes_mask(points, solids).int())


def test_the_foreground_of_seven_columns_is_the_footprint():
    pair = torch.tensor([[0.0, 0, 5, 2, 2, 1, 0], [1, 0, 9, 4, 4, 3, 0]])
    assert box_iof_bev(pair, pair, aligned=False).tolist() == [[1, 1], [0.25, 1]]
