"""Every family's sample arguments, which between them reach every kernel."""

import importlib
from collections.abc import Iterator

import torch

from driveops.core.catalogue import CATALOGUE
from driveops.ops._shared.samples import Arguments, Samples


def families() -> list[str]:
    """Those with a public operator. Others hold only plain functions for the adapters, whose tests cover them."""
    return sorted({entry.family for entry in CATALOGUE.values()})


def all_samples() -> list[Samples]:
    """Of the public operators, and of those that only the adapters call."""
    return [each for family in families() for each in importlib.import_module(f"driveops.ops.{family}.samples").SAMPLES]


def each_call(samples: Samples, dtype: torch.dtype, device: torch.device | str = "cpu") -> Iterator[Arguments]:
    """The arguments of each case, the same every time. In a half type it comes again with its coordinates in f32."""
    for make in samples.cases.values():
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # `torch.manual_seed` would seed the GPUs too.
            arguments = make()
        yield samples.place(arguments, device, dtype)
        if samples.coordinates and dtype.itemsize == 2:
            yield samples.place(arguments, device, dtype, mixed=True)
