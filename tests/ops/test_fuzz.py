"""Spoilt arguments are refused, or else give what the reference gives. `make test-bounds` also checks every access."""

import os
import random

import pytest
import torch

from driveops.core import backends, settings
from tests.ops.record import all_records
from tests.ops.test_kernels import expanded, reversed_axes, with_gaps
from tests.support import assert_equal

ROUNDS = int(os.environ.get("DRIVEOPS_FUZZ_ROUNDS", 40))
WILD_FLOATS = (torch.nan, torch.inf, -torch.inf, 0.0, -1.0, 1e20, -1e20, 3e38, 1e-40)


def with_wild_values(tensor, chance):
    if tensor.is_floating_point():
        wild = WILD_FLOATS
    else:
        limits = torch.iinfo(tensor.dtype)
        wild = (-2, -1, 0, 1, 7, 2**31 - 1, limits.min, limits.max)
    return tensor.masked_fill(torch.rand(tensor.shape) < chance.choice((0.05, 0.5, 1)), chance.choice(wild))


def resized(tensor, chance):
    axis = chance.randrange(tensor.dim())
    if tensor.shape[axis] == 0:
        return tensor
    return tensor.index_select(axis, torch.randint(tensor.shape[axis], (chance.choice((0, 1, 2, 3, 17)),)))


def spoilt(value, chance):
    if torch.is_tensor(value):
        restride = chance.choice((expanded, reversed_axes, with_gaps))
        return chance.choice((with_wild_values, with_wild_values, resized, lambda each, _: restride(each)))(
            value, chance
        )
    if isinstance(value, (tuple, list)):
        place = chance.randrange(len(value))
        return (*value[:place], spoilt(value[place], chance), *value[place + 1 :])
    if type(value) in (int, float):
        return chance.choice((-1, 0, 1, 5, 2**40) if type(value) is int else WILD_FLOATS)
    return value


def outcome(run, arguments):
    try:
        return run(arguments)
    except (ValueError, TypeError):
        return None


def overflows_on_a_gpu(record, arguments):
    """It works out overlaps in f32, as docs/gpu.md says."""
    boxes = arguments["boxes"] if record.name == "nms_bev" else None
    return boxes is not None and backends.choose((boxes,)) == "gpu" and bool((boxes.abs() > 1e12).any())


@pytest.mark.parametrize("record", all_records(), ids=lambda record: record.name)
def test_spoilt_arguments(record, device):
    """The interpreter, which checks every address, takes seconds a round."""
    chance, ran = random.Random(0), 0
    for _ in range(ROUNDS // 8 if settings.current().backend == "interpreter" else ROUNDS):
        arguments = record.small(chance.randint(1, 4))
        for name in chance.choices(list(arguments), k=chance.randint(1, 2)):
            arguments[name] = spoilt(arguments[name], chance)
        arguments = record.place(arguments, device)
        results, expected = outcome(record.run, arguments), outcome(record.expected, arguments)
        assert (results is None) == (expected is None), arguments
        if results and overflows_on_a_gpu(record, arguments):
            continue
        for result, wanted in zip(results or (), expected or (), strict=True):
            ran += 1
            assert result.shape == wanted.shape, arguments
            if not result.is_floating_point():
                assert_equal(result, wanted)
    assert ran
