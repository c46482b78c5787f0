"""RoI pooling, plain and deformable, against loops over the bins and against torchvision's RoI align."""

import itertools
import math

import pytest
import torch
import torchvision
from torch import tensor
from torch.autograd import gradcheck

from driveops.ops.roi import deformable_pool
from driveops.ops.roi.deformable_pool import deformable_roi_pool
from driveops.ops.roi.max_pool import roi_max_pool, roi_max_pool_backward
from tests.support import assert_close, assert_equal, threads

SIZE, SCALE, GAMMA = (2, 3), 0.5, 0.2
BINS = list(itertools.product(*map(range, SIZE)))
# Inside, over two edges, over the whole map, tiny, beside the map, and with its corners the wrong way round.
ROIS = tensor(
    [
        [0, 1.3, 2.1, 14.2, 9.7],
        [1, -5.2, 6.3, 7.1, 19.9],
        [1, -3.3, -3.1, 25.2, 21.4],
        [0, 4.1, 4.2, 4.4, 4.6],
        [0, 40.1, 2.2, 50.3, 8.4],
        [1, 9.4, 9.2, 3.3, 2.1],
    ],
    dtype=torch.float64,
)


@pytest.fixture
def maps():
    torch.manual_seed(0)
    return torch.randn(2, 3, 7, 9, dtype=torch.float64)


@pytest.fixture
def offset(maps):
    return torch.randn(len(ROIS), 2, *SIZE, dtype=torch.float64)


def touched_pixels(first, last, bins, place):
    start, stop = first * SCALE, (last + 1) * SCALE
    low, high = (start + (stop - start) * edge / bins for edge in (place, place + 1))
    return slice(max(0, math.floor(low)), max(0, math.ceil(high))) if stop > start else slice(0, 0)


@pytest.mark.parametrize("has_ties", [False, True])
def test_maxima_and_their_gradient(maps, has_ties):
    maps = (maps.round() if has_ties else maps).requires_grad_()
    expected = maps.new_zeros((len(ROIS), 3, *SIZE))
    for (roi, (image, left, top, right, bottom)), (row, column) in itertools.product(enumerate(ROIS.tolist()), BINS):
        rows, columns = touched_pixels(top, bottom, SIZE[0], row), touched_pixels(left, right, SIZE[1], column)
        window = maps[int(image), :, rows, columns]
        if window.numel():
            expected[roi, :, row, column] = window.flatten(1).max(dim=1).values
    maxima, places = roi_max_pool(maps, ROIS, SIZE, SCALE)
    assert_equal(maxima, expected)
    assert (places[4:] == -1).all()
    grad = torch.randn_like(maxima)
    assert_close([roi_max_pool_backward(grad, ROIS, places, maps.shape)], torch.autograd.grad(expected, maps, grad))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_places_stay_exact_in_half_types(dtype):
    maps = torch.zeros(1, 1, 70, 70, dtype=dtype)
    maps[0, 0, 69, 67] = 1
    with torch.autocast("cpu", dtype):
        found = roi_max_pool(maps, tensor([[0, 0, 0, 69, 69]], dtype=dtype), (1, 1), 1.0)
    assert_equal([each.flatten() for each in found], [tensor([1], dtype=dtype), tensor([69 * 70 + 67]).int()])


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("samples", [1 << 20, 37])
def test_a_deformable_bin_is_that_of_a_moved_roi(maps, offset, ratio, samples, monkeypatch):
    monkeypatch.setattr(deformable_pool, "_SAMPLES_AT_A_TIME", samples)
    maps.requires_grad_()
    expected = maps.new_zeros((len(ROIS), 3, *SIZE))
    for row, column in BINS:
        moved = ROIS.clone()
        moved[:, 1:] += (GAMMA * (ROIS[:, 3:] - ROIS[:, 1:3]) * offset[:, :, row, column]).repeat(1, 2)
        expected[..., row, column] = torchvision.ops.roi_align(maps, moved, SIZE, SCALE, ratio, True)[..., row, column]
    pooled = deformable_roi_pool(maps, ROIS, offset, SIZE, SCALE, ratio, GAMMA)
    grad = torch.randn_like(expected)
    assert_close(*([each, *torch.autograd.grad(each, maps, grad)] for each in (pooled, expected)))

    def pool(moves):
        return deformable_roi_pool(maps, ROIS, moves, SIZE, SCALE, ratio, GAMMA)

    assert gradcheck(pool, [offset.requires_grad_()], fast_mode=True)


def test_without_an_offset_it_is_roi_align(maps, device):
    expected = torchvision.ops.roi_align(maps.float(), ROIS.float(), SIZE, SCALE, 0, True)
    assert_close(
        deformable_roi_pool(maps.to(device, torch.float32), ROIS.to(device), None, SIZE, SCALE, 0, GAMMA), expected
    )


def test_a_bin_moved_by_nan_takes_nothing(maps, offset):
    offset[0, 1, 0, 0] = torch.nan
    leaves = [maps.requires_grad_(), offset.requires_grad_()]
    pooled = deformable_roi_pool(maps, ROIS, offset, SIZE, SCALE, 0, GAMMA)
    assert not pooled[0, :, 0, 0].any()
    assert all(each.isfinite().all() for each in (pooled, *torch.autograd.grad(pooled.sum(), leaves)))


def test_the_same_bits_for_any_thread_count():
    maps, offset = torch.randn(1, 8, 30, 30, requires_grad=True), torch.randn(200, 2, 7, 7, requires_grad=True)
    rois = torch.nn.functional.pad(7 * torch.rand(200, 4).cumsum(dim=1), (1, 0))
    results = []
    for count in (1, 3):
        with threads(count):
            pooled = deformable_roi_pool(maps, rois, offset, (7, 7), 1.0, 0, GAMMA)
            results.append([pooled, *torch.autograd.grad(pooled, (maps, offset), pooled)])
    assert_equal(*results)


POOLINGS = {
    "maximum": lambda maps, rois: roi_max_pool(maps, rois, SIZE, SCALE)[0],
    "deformable": lambda maps, rois: deformable_roi_pool(maps, rois, None, SIZE, SCALE, 0, GAMMA),
}


@pytest.mark.parametrize("name", POOLINGS)
def test_empty_inputs(name, maps):
    for some_maps, rois in ((maps, ROIS[:0]), (maps[:, :0], ROIS), (maps[:, :, :0], ROIS), (maps[:0], ROIS[:0])):
        assert_equal(POOLINGS[name](some_maps, rois), maps.new_zeros((len(rois), some_maps.shape[1], *SIZE)))


@pytest.mark.parametrize("name", POOLINGS)
@pytest.mark.parametrize("roi", [(2, 0, 0, 2, 2), (-1, 0, 0, 2, 2), (0, 0, 0, torch.nan, 2), (0, 0, 0, 1e12, 2)])
def test_rois_that_no_image_gives(name, roi, maps):
    with pytest.raises(ValueError, match="rois must"):
        POOLINGS[name](maps, tensor([roi], dtype=torch.float32))


def test_too_many_samples(maps):
    with pytest.raises(ValueError, match="samples in all"):
        POOLINGS["deformable"](maps, tensor([[0, 0, 0, 1e6, 1e6]]))
