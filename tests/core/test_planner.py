import pytest
import torch

import driveops


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def adding(elements):
    return driveops.add_relu, meta(elements), meta(elements)


def voxelizing(points):
    return driveops.dynamic_voxelize, meta(points, 5), (1, 1, 1), (0, 0, 0, 1, 1, 1)


def aggregating(anchors=900, channels=256, dtype=torch.float32):
    tables = meta(6, 4, 2, dtype=torch.int64), meta(6, 4, dtype=torch.int64)
    sampling = meta(1, anchors, 13, 6, 2), meta(1, anchors, 13, 6, 4, 8)
    return driveops.deformable_aggregation, meta(1, 89_760, channels, dtype=dtype), *tables, *sampling


def convolving(batch, channels, height, width):
    offset, weight = meta(batch, 18, height, width), meta(channels, channels, 3, 3)
    return driveops.deform_conv2d, meta(batch, channels, height, width), offset, weight, None, 1, 1


@pytest.mark.parametrize(
    ("call", "shares", "tile"),
    [
        (adding(106_905_600), (2_227_200,) * 48, 14_688),
        (adding(300), (64, 64, 64, 64, 44), 14_688),
        (adding(3 * 2**34), (2**30,) * 48, 14_688),
        (voxelizing(34_688), (1_445,) * 23 + (1_453,), 1_453),
        (aggregating(), (19,) * 47 + (7,), 128),
        (aggregating(dtype=torch.float16), (19,) * 47 + (7,), 320),
        (convolving(6, 256, 58, 100), (8,) * 12 + (7,) * 36, 100),
        (convolving(1, 64, 48, 500), (1,) * 48, 227),
        ((driveops.max_pool2d, meta(1, 2, 100, 8)), (3,) * 4 + (2,) * 44, 1),
    ],
)
def test_ascend910b(call, shares, tile):
    plan = driveops.plan(*call, platform="ascend910b")
    assert (plan.shares, plan.tile) == (shares, tile)


@pytest.mark.parametrize("platform", ["host", "ascend910b"])
@pytest.mark.parametrize("call", [adding(0), voxelizing(0), aggregating(anchors=0), convolving(0, 8, 4, 4)])
def test_no_work_is_an_empty_plan(call, platform):
    assert driveops.plan(*call, platform=platform).shares == ()


def test_only_a_fixed_memory_refuses_a_shape():
    with pytest.raises(ValueError, match="ascend910b has 196,608 bytes of fast memory"):
        driveops.plan(*aggregating(channels=4096), platform="ascend910b")
    assert sum(driveops.plan(*aggregating(channels=2**20)).shares) == 900


MANY_CORES = driveops.Platform("server", 64, 64, 1 << 20)


@pytest.mark.parametrize("call", [adding(5000), voxelizing(500), convolving(1, 4, 4, 4)])
def test_small_work_gets_one_core(call):
    assert len(driveops.plan(*call, platform=MANY_CORES).shares) == 1


@pytest.mark.parametrize(
    "call", [convolving(1, 256, 58, 100), convolving(1, 512, 29, 50), convolving(1, 64, 128, 128), aggregating()]
)
def test_one_image_occupies_64_cores(call):
    plan = driveops.plan(*call, platform=MANY_CORES)
    passes = [plan, *(getattr(plan, name) for name in dir(plan) if name.endswith("_gradient"))]
    assert len(passes) > 1
    for each in passes:
        assert sum(each.shares) / (64 * max(each.shares)) > 0.9


def test_the_platform_block_sets_the_default():
    with driveops.platform("ascend910b"):
        assert len(driveops.plan(*adding(300)).shares) == 5
    assert driveops.plan(*adding(300)).shares == (300,)


def test_bad_requests():
    with pytest.raises(ValueError, match="platform must be one of host, ascend910b, h100, got 'tpu'"):
        driveops.plan(*adding(1), platform="tpu")
    with pytest.raises(ValueError, match="runs none"):
        driveops.plan(torch.add, meta(1), meta(1))
    with pytest.raises(ValueError, match="vector_cores must be from 1"):
        driveops.Platform("none", 0, 1, 1)
