import torch

from driveops.bench import stock
from driveops.bench.workload import Workload, compiled, plain
from driveops.ops.add_relu.op import add_relu, add_relu_

_BLOCK = (6, 256, 64, 176)
_EAGER = plain("eager", stock.add_relu)


def _pair(*shape: int) -> tuple[torch.Tensor, ...]:
    return torch.randn(shape), torch.randn(shape)


WORKLOADS = [
    Workload(
        add_relu,
        "6×256×64×176",
        lambda: _pair(*_BLOCK),
        (_EAGER, compiled(stock.add_relu)),
        ("forward",),
        headline=True,
    ),
    Workload(add_relu, "6×256×64×176", lambda: _pair(*_BLOCK), (_EAGER,), ("backward",), headline=True),
    Workload(
        add_relu_,
        "6×256×64×176",
        lambda: _pair(*_BLOCK),
        (plain("eager", stock.add_relu_),),
        ("forward",),
        headline=True,
    ),
    Workload(add_relu, "6×3×256×704", lambda: _pair(6, 3, 256, 704), (_EAGER,)),
    Workload(add_relu, "1×100×29×50", lambda: _pair(1, 100, 29, 50), (_EAGER,), ("forward",)),
    Workload(add_relu, "with a bias", lambda: (torch.randn(_BLOCK), torch.randn(256, 1, 1)), (_EAGER,)),
    Workload(add_relu, "tiny", lambda: _pair(4, 16), (_EAGER,), ("forward",)),
    Workload(add_relu_, "tiny", lambda: _pair(4, 16), (plain("eager", stock.add_relu_),), ("forward",)),
]
