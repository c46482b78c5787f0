"""Border align and pixel groups, through both libraries' names."""

import collections
import math

import numpy as np
import pytest
import torch
from torch import rand, randn, tensor
from torch.nn import functional

from driveops.compat.mmcv import ext_borders
from driveops.ops._shared import ranking
from tests.support import assert_close, assert_equal, threads


@pytest.fixture(params=[1 << 22, 60], ids=["whole", "chunks"])
def chunks(request, monkeypatch):
    monkeypatch.setattr(ranking, "_PAIRS_AT_A_TIME", request.param)


def by_grid_sample(maps, boxes, steps):
    size = tensor(maps.shape[:1:-1])
    sides = []
    for quarter, start, end in zip(maps.chunk(4, 1), (0, 0, 2, 2), ([2, 1], [0, 3], [0, 3], [2, 1]), strict=True):
        fractions = torch.linspace(0, 1, steps + 1, dtype=maps.dtype)[:, None]
        places = torch.lerp(boxes[:, :, None, start : start + 2], boxes[:, :, None, end], fractions)
        samples = functional.grid_sample(quarter, (2 * places + 1) / size - 1, "bilinear", "border", False)
        sides.append(samples.where(((places >= -1) & (places <= size)).all(dim=3)[:, None], 0).max(dim=3).values)
    return torch.stack(sides, dim=3)


def test_border_align_against_grid_sample(mx, chunks):
    maps, boxes = randn(2, 12, 5, 7).double().requires_grad_(), rand(2, 40, 4).double() * 11 - 2.5
    output, expected = mx.border_align(maps, boxes, 5), by_grid_sample(maps, boxes, 5)
    grad = torch.randn_like(output)
    expected_grad = torch.autograd.grad(expected, maps, grad)[0]
    assert_close([output, torch.autograd.grad(output, maps, grad)[0]], [expected, expected_grad])

    filled, winners, grad_input = torch.empty_like(output), torch.empty_like(output).int(), torch.zeros_like(maps)
    ext_borders.border_align_forward(maps, boxes, filled, winners, pool_size=5)
    ext_borders.border_align_backward(grad, boxes, winners, grad_input, pool_size=5)
    assert_close([filled, grad_input], [expected, expected_grad])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_of_equal_samples_the_first_gets_the_gradient(mx, dtype):
    maps = torch.ones(1, 4, 3, 3, dtype=dtype, requires_grad=True)
    mx.border_align(maps, tensor([[[0, 0, 2, 2]]]), 2).sum().backward()
    assert maps.grad.flatten(2)[0].nonzero().tolist() == [[0, 0], [1, 0], [2, 8], [3, 8]]


@pytest.mark.parametrize("wild", [math.nan, math.inf, -1e30])
def test_nothing_crosses_a_dead_sample(mx, wild):
    maps = torch.full((1, 4, 2, 2), math.nan, requires_grad=True)
    output = mx.border_align(maps, torch.full((1, 1, 4), wild), 3)
    output.backward(torch.full_like(output, math.nan))
    assert not output.any()
    assert not maps.grad.any()
    assert mx.border_align(torch.ones(1, 4, 2, 2), tensor([[[0, 0, wild, wild]]]), 3).flatten().tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("sizes", [(0, 4, 2, 3), (2, 0, 2, 3), (2, 4, 0, 3), (2, 4, 2, 0)])
def test_border_align_of_nothing(mx, sizes):
    batch, channels, height, count = sizes
    maps = torch.ones(batch, channels, height, 2, requires_grad=True)
    output = mx.border_align(maps, torch.zeros(batch, count, 4), 2)
    assert_equal(output, torch.zeros(batch, channels // 4, count, 4))
    assert_equal(torch.autograd.grad(output.sum(), maps)[0], torch.zeros_like(maps))


def test_border_align_on_any_number_of_threads(mx):
    maps, boxes, grad = randn(1, 68, 9, 9, requires_grad=True), rand(1, 901, 4) * 9, randn(1, 17, 901, 4)
    results = []
    for count in (1, 3):
        with threads(count):
            output = mx.border_align(maps, boxes, 4)
            results.append([output, *torch.autograd.grad(output, maps, grad)])
    assert_equal(*results)


def test_bad_arguments(mx):
    for channels, boxes, steps, name in (
        (6, (1, 1, 4), 2, "input"),
        (4, (1, 4), 2, "boxes"),
        (4, (1, 1, 4), 0, "pool"),
    ):
        with pytest.raises(ValueError, match=f"^{name}"):
            mx.border_align(rand(1, channels, 2, 2), rand(boxes), steps)
    with pytest.raises(ValueError, match="kernel_label must be below kernel_region_num = 3, got 5"):
        mx.pixel_group(*picture(), 3, 1.0)


def picture(height=17, width=23):
    """Label 3 has no pixel."""
    labels = tensor([1, 2, 4, 5])[torch.randint(4, (height, width))].where(rand(height, width) < 0.04, 0).int()
    mask, contour = rand(2, height, width) < 0.85
    return rand(height, width), mask, randn(height, width, 3), labels, contour.byte()


def by_loops(score, mask, embedding, labels, contour, regions, threshold, connected):
    means = {label: embedding[labels == label].mean(axis=0) for label in np.unique(labels) if label}
    labels = labels.copy()

    def offer(label, pixel):
        if pixel in free and np.linalg.norm(embedding[pixel] - means[label]) < threshold:
            free.remove(pixel)
            labels[pixel] = label
            queue.append(pixel)

    free = set(map(tuple, np.argwhere(mask & (labels == 0))))
    queue = collections.deque(map(tuple, np.argwhere(labels * contour)))
    while connected and queue:
        y, x = queue.popleft()
        for pixel in ((y, x - 1), (y, x + 1), (y - 1, x), (y + 1, x)):
            offer(labels[y, x], pixel)
    for label in () if connected else means:
        for pixel in list(free):
            offer(label, pixel)
    members = [(labels == label) & (label > 0) for label in range(regions)]
    return [[score[own].sum() / max(1, own.sum()), own.sum(), *np.argwhere(own)[:, ::-1].flat] for own in members]


@pytest.mark.parametrize("threshold", [0, 1.5, 2.5, math.inf])
@pytest.mark.parametrize("connected", [False, True])
def test_pixel_groups_against_loops(mx, chunks, connected, threshold):
    maps = picture()
    before = [each.clone() for each in maps]
    groups = (ext_borders.pixel_group if connected else mx.pixel_group)(*maps, 7, threshold)
    expected = by_loops(*[each.numpy() for each in maps], 7, threshold, connected)
    assert [group[1:] for group in groups] == [group[1:] for group in expected]
    assert [group[0] for group in groups] == pytest.approx([group[0] for group in expected])
    assert_equal(maps, before)


@pytest.mark.parametrize("size", [(0, 3), (3, 0), (2, 2)])
def test_pixel_groups_without_a_kernel(mx, size):
    score, mask, embedding, labels, contour = picture(*size)
    for group in (mx.pixel_group, ext_borders.pixel_group):
        for regions in (0, 2):
            assert group(score, mask, embedding, labels * 0, contour, regions, 9.0) == [[0, 0]] * regions
