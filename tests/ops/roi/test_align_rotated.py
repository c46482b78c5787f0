import contextlib
import math

import pytest
import torch
from torch.nn import functional

import driveops
from driveops.ops.roi.samples import maps
from tests.support import assert_close, assert_equal, deterministic

RAMP = torch.arange(16.0).view(1, 1, 4, 4)  # 4·row + column


def pooled(device, boxes, output_size, *rest, features=RAMP, **options):
    boxes = torch.tensor([boxes], device=device)
    return driveops.roi_align_rotated(features.to(device), boxes, output_size, *rest, **options)[0, :, 0].cpu()


def test_values_by_hand(device):
    upright, turned = pooled(device, [[2.0, 2, 4, 2, 0], [2, 2, 4, 2, math.pi / 2]], (2, 4), samples=1)
    assert upright.tolist() == [[4, 5, 6, 7], [8, 9, 10, 11]]
    assert_close(turned, torch.tensor([[2.0, 6, 10, 14], [1, 5, 9, 13]]))
    assert pooled(device, [[20.0, 10, 0, 40, 20, 0, 0, math.nan]], 1, 0.1, None).item() == pytest.approx(3.5)


@pytest.mark.parametrize(("extend_edges", "expected"), [(False, [0, 0, 2, 4]), (True, [0, 4, 4, 4])])
def test_beyond_the_edge(extend_edges, expected, device):
    """The samples lie 1.5, 1, 0.5 and 0 pixels to the left of the centre of a pixel that holds 4."""
    found = pooled(device, [[-0.25, 1.5, 2, 1, 0]], (1, 4), samples=1, extend_edges=extend_edges)
    assert found.flatten().tolist() == expected


def by_grid_sample(features, boxes, bins, samples, padding):
    results = []
    for index, (x, y, dx, dy, yaw) in enumerate(boxes.flatten(0, 1).tolist()):
        image = index // boxes.shape[1]
        counts = [samples or math.ceil(side / count) for side, count in zip((dy, dx), bins, strict=True)]
        rows = [[dx * math.cos(yaw), -dy * math.sin(yaw), 2 * x], [dx * math.sin(yaw), dy * math.cos(yaw), 2 * y]]
        matrix = features.new_tensor(rows) / features.new_tensor(features.shape[:1:-1])[:, None]
        grid = functional.affine_grid(matrix[None], (1, 1, bins[0] * counts[0], bins[1] * counts[1]), False) - 1
        sampled = functional.grid_sample(features[image, None], grid, padding_mode=padding, align_corners=False)
        if padding == "border":
            sampled = sampled * (grid.abs() <= 1 + 1 / grid.new_tensor(features.shape[:1:-1])).all(dim=-1)
        results.append(functional.avg_pool2d(sampled, counts))
    return torch.cat(results).unflatten(0, boxes.shape[:2])


@pytest.mark.parametrize("samples", [None, 3])
@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_against_grid_sample(samples, padding):
    features, boxes, bins = maps((2, 20, 11, 140), 12, (2, 3)).values()
    features = features.double().requires_grad_()
    boxes = boxes.double() * torch.tensor([1, 1, 5, 2, 1])
    found = driveops.roi_align_rotated(features, boxes, bins, samples=samples, extend_edges=padding == "border")
    expected = by_grid_sample(features, boxes, bins, samples, padding)
    grad = torch.randn_like(found)
    assert_close(found, expected, tolerance=1e-12)  # Positions up to 140 are rounded in another order.
    assert_close(*(torch.autograd.grad(each, features, grad) for each in (found, expected)), tolerance=1e-12)


@pytest.mark.parametrize("samples", [None, 1])
def test_wild_boxes_give_zeros_and_let_no_nan_through(samples, device):
    boxes = torch.tensor([2.0, 2, 3, 3, 0]).repeat(9, 1)
    boxes[range(7), [0, 1, 2, 3, 4, 2, 0]] = torch.tensor([math.nan, 1e20, 0, -1, math.inf, 3e38, -9])
    images = torch.tensor([0] * 7 + [-1, 1], device=device)
    features = torch.full((1, 2, 4, 4), math.nan, device=device, requires_grad=True)
    found = driveops.roi_align_rotated(features, boxes.to(device), (1, 2), samples=samples, images=images)
    assert_equal(found, torch.zeros(9, 2, 1, 2))
    for mode in (contextlib.nullcontext, deterministic):
        with mode():
            (gradient,) = torch.autograd.grad(found, features, torch.full_like(found, math.nan), retain_graph=True)
        assert_equal(gradient, torch.zeros(1, 2, 4, 4))


def test_the_result_has_the_memory_format_of_the_map(device):
    features, boxes, _, images = maps((2, 3, 4, 5), 2, 2, listed=True).values()
    for layout in (torch.contiguous_format, torch.channels_last):
        placed = features.to(device, memory_format=layout)
        found = driveops.roi_align_rotated(placed, boxes.to(device), 2, samples=1, images=images.to(device))
        assert found.is_contiguous(memory_format=layout)
