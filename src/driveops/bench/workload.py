"""What a benchmark row is made from."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import torch

from driveops.core.settings import backend

Function = Callable[..., Any]
Pass = Literal["forward", "backward", "train"]


@dataclasses.dataclass(frozen=True)
class Peer:
    """Another implementation.

    Attributes:
        prepare: Takes the arguments, and returns a function of them. It raises ImportError if the peer is missing.
        trains: Whether it has gradients.
        cpu_f32_only: Whether other dtypes and devices are left out.
        uses_torch: Whether its memory comes from torch, and so can be measured.
        checked: Whether its first result is compared with the reference's.
        yardstick: Set for one that does an easier job, such as a plain convolution. It is never the best peer.
    """

    name: str
    prepare: Callable[..., Function]
    trains: bool = True
    cpu_f32_only: bool = False
    uses_torch: bool = True
    checked: bool = True
    yardstick: bool = False


def plain(name: str, function: Function, **traits: bool) -> Peer:
    return Peer(name, lambda *_: function, **traits)


def by_reference(function: Function) -> Peer:
    """For an operator that no other library has on this device."""
    return plain("plain PyTorch", backend("reference")(function))


def compiled(function: Function) -> Peer:
    def prepare(*_: Any) -> Function:
        torch.compiler.reset()  # Otherwise later workloads would pass the recompilation limit and run eagerly.
        return torch.compile(function, dynamic=False)

    return Peer("torch.compile", prepare)


@dataclasses.dataclass(frozen=True)
class Workload:
    """One operator at one size.

    Attributes:
        make_arguments: Returns the arguments, with floats as f32 on the CPU.
        headline: Whether it runs by default.
        coordinates: Positions of the arguments that stay f32 when the others take a half type.
        changing: Positions of the arguments whose rows follow a scan. Each call gets another number of them.
        flops: Takes the arguments and counts the forward pass's matrix operations.
        bytes_read: Takes the arguments, if only part of them need be read.
        layers: Of a whole network. Its roundings add up, and its gradients are not checked, since one rounding can
            switch a ReLU.
        is_model: Whether it is a whole model, which runs only in f32 and may need other packages.
    """

    function: Function  # It raises ImportError if it needs a package that is missing.
    case: str
    make_arguments: Callable[[], tuple[Any, ...]]
    peers: tuple[Peer, ...]
    passes: tuple[Pass, ...] = ("forward", "train")
    headline: bool = False
    coordinates: tuple[int, ...] = ()
    changing: tuple[int, ...] = ()
    flops: Callable[..., int] | None = None
    bytes_read: Callable[..., int] | None = None
    layers: int = 1
    is_model: bool = False

    @property
    def operator(self) -> str:
        return self.function.__name__
