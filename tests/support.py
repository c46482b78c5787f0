"""Comparisons and switches that tests of all kinds use."""

import contextlib
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from driveops.core import settings

ROOT = Path(__file__).parents[1]
IS_X86 = platform.machine() in ("x86_64", "AMD64")
DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)

# Relative to a tensor's largest value. f32 and f64: sums of up to 10⁴ terms in another order. Half types: both sides
# round once from f32, so they are at most one step apart.
TOLERANCES = {torch.float64: 1e-13, torch.float32: 1e-5, torch.float16: 2**-10, torch.bfloat16: 2**-7}


def assert_close(actual, expected, tolerance=None):
    """Of two tensors, or two lists of them. NaN must meet NaN, and integers must be equal."""
    if not isinstance(actual, torch.Tensor):
        for each, wanted in zip(actual, expected, strict=True):
            assert_close(each, wanted, tolerance)
        return
    actual, expected = actual.detach().cpu(), expected.detach().cpu()
    allowed = 0.0
    if expected.is_floating_point() and expected.numel():
        largest = expected.nan_to_num(0, 0, 0).abs().max().item()
        allowed = largest * (TOLERANCES[expected.dtype] if tolerance is None else tolerance)
    torch.testing.assert_close(actual, expected, rtol=0, atol=allowed, equal_nan=True)


def assert_equal(actual, expected):
    assert_close(actual, expected, tolerance=0)


def slow(*values, **options):
    """A set of parameters that only `make test-slow` runs, since another set covers most of the same."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)


class AsModule(torch.nn.Module):
    """The exporters take only modules."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def deterministic():
    """torch then also fills every fresh tensor with NaN or the largest integer, so an unwritten element shows."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def candidate(number):
    """A context in which the GPU kernels run that one of their candidates, counting round."""
    return settings.applied(settings.current()._replace(candidate=number))


def start_python(*arguments, cwd=None, **environment):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join((str(ROOT / "src"), str(ROOT))), **environment}
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=cwd, env={name: str(value) for name, value in environment.items()}, **pipes)


def finish(process, patience=600):
    """What it printed. It must succeed, and may take any time as long as it prints something every `patience` seconds.

    So a hang fails, and a slow machine does not. A long job prints a line for each step, and flushes it.
    """
    heard = (None, None)
    try:
        while True:
            try:
                printed, errors = process.communicate(timeout=patience)
                break
            except subprocess.TimeoutExpired as waiting:
                if (waiting.stdout, waiting.stderr) == heard:
                    raise
                heard = (waiting.stdout, waiting.stderr)
    finally:
        process.kill()
    assert process.returncode == 0, printed + errors
    return printed


def run_python(*arguments, **options):
    return finish(start_python(*arguments, **options))
