"""Spoilt arguments are refused, or else give what the reference gives. `make test-bounds` also checks every access."""

import math
import os
import random

import torch

from driveops.core import backends, settings
from tests.ops.record import each_record, tensors_of
from tests.ops.test_kernels import expanded, reversed_axes, with_gaps
from tests.support import TOLERANCES

ROUNDS = int(os.environ.get("DRIVEOPS_FUZZ_ROUNDS", 40))
WILD_FLOATS = (torch.nan, torch.inf, -torch.inf, 0.0, -1.0, 1e20, -1e20, 3e38, 1e-40)
NUDGE = 8 * torch.finfo(torch.float32).eps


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


def outgrows_f64(record, arguments):
    """Overlaps are worked out from corners, and beside so long a side even f64 has no digits left for the centre."""
    if record.family != "boxes" or not record.differentiable:
        return False
    sides = [boxes[..., 3:5] if boxes.shape[-1] == 7 else boxes[..., 2:4] for boxes in (arguments["a"], arguments["b"])]
    return any(bool((each.isfinite() & (each > 1e12)).any()) for each in sides)


def floats_of(arguments):
    return {name: tensor for name, tensor in tensors_of(arguments).items() if tensor.is_floating_point()}


def may_overflow(arguments):
    """Whether a product of one value of each argument, or a sum of a thousand such, can pass the largest f32."""
    largest = [each.nan_to_num(0, 0, 0).abs().max().item() for each in floats_of(arguments).values() if each.numel()]
    return 1000 * math.prod(max(1, each) for each in largest) > torch.finfo(torch.float32).max


def multiplies_absent_sites(record, arguments):
    """The sparse reference takes an absent neighbour as zeros, and 0 · inf is NaN. The CPU kernel skips it."""
    return record.family == "sparse" and "weight" in arguments and not arguments["weight"].isfinite().all()


def sensitivities(record, arguments, expected):
    """How far each element of the reference's results moves when the arguments are a few roundings off.

    It is large where huge terms cancel, and no order of summing can be asked to do better there.
    """
    generator = torch.Generator().manual_seed(0)
    spreads = [torch.zeros_like(each, dtype=torch.float64) for each in expected]
    for _ in range(8):
        nudged = {
            name: tensor * (1 + NUDGE * torch.randint(-1, 2, tensor.shape, generator=generator).to(tensor))
            for name, tensor in floats_of(arguments).items()
        }
        for spread, moved, wanted in zip(spreads, record.expected(arguments | nudged), expected, strict=True):
            spread.copy_(spread.maximum((moved.detach().double() - wanted.detach()).abs().nan_to_num(0, 0, 0)))
    return spreads


def wrong_elements(record, arguments, result, wanted, slack=0):
    """Each element is judged by its own size, so that a huge one hides no other. Unspoilt terms are about 1."""
    result, wanted = result.detach().double(), wanted.detach().double()
    allowed = TOLERANCES[torch.float32] * (1 + wanted.abs()) + slack
    wrong = result.isfinite() & wanted.isfinite() & ((result - wanted).abs() > allowed)
    # Whether a sum is infinite or NaN depends on the order of its terms; so does whether it overflows on the way.
    if not may_overflow(arguments):
        wrong |= wanted.isfinite() & ~result.isfinite()
        if not multiplies_absent_sites(record, arguments):
            wrong |= result.isfinite() & ~wanted.isfinite()
    return wrong


def assert_agree(record, arguments, results, expected):
    for place, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), arguments
        if not result.is_floating_point() or (record.exact and place == 0):
            torch.testing.assert_close(result, wanted, rtol=0, atol=0, equal_nan=True)
        elif not outgrows_f64(record, arguments) and wrong_elements(record, arguments, result, wanted).any():
            slack = sensitivities(record, arguments, expected)[place]
            wrong = wrong_elements(record, arguments, result, wanted, slack)
            assert not wrong.any(), (place, result[wrong], wanted[wrong], arguments)


@each_record
def test_spoilt_arguments(record, device):
    """The interpreter, which checks every address, takes seconds a round."""
    chance = random.Random(0)
    compared = 0
    for _ in range(ROUNDS // 8 if settings.current().backend == "interpreter" else ROUNDS):
        arguments = record.small(chance.randint(1, 4))
        for name in chance.choices(list(arguments), k=chance.randint(1, 2)):
            arguments[name] = spoilt(arguments[name], chance)
        arguments = record.place(arguments, device)
        results = outcome(record.run, arguments)
        expected = outcome(record.expected, arguments)
        assert (results is None) == (expected is None), arguments
        if results is not None and not overflows_on_a_gpu(record, arguments):
            assert_agree(record, arguments, results, expected)
            compared += 1
    assert compared
