"""Making a huge tensor, and comparing the end of a result with the reference."""

import torch

import driveops
from tests.support import assert_close

LIMIT = 2**31


def huge(*shape, end=1, dtype=torch.float16):
    """Zeros, with noise in the last `end` slices."""
    tensor = torch.zeros(shape, dtype=dtype)
    assert tensor[:-end].numel() >= LIMIT
    tensor[-end:].normal_()
    return tensor


def check(function, arguments, batched, end=1):
    """The arguments at the positions `batched` share their first axis with the result. The first gets a gradient."""

    def run(arguments):
        first = arguments[0].detach().requires_grad_()
        output = function(first, *arguments[1:])
        (gradient,) = torch.autograd.grad(output, first, output.detach()) if output.requires_grad else (output,)
        return output.detach()[-end:].clone(), gradient[-end:].clone()

    with driveops.backend("reference"):
        expected = run([each[-end:].clone() if place in batched else each for place, each in enumerate(arguments)])
    assert expected[1].count_nonzero()
    assert_close(run(arguments), expected, tolerance=2**-8)  # The output's rounding comes back as its gradient.
