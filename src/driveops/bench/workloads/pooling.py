import torch

from driveops.bench import stock
from driveops.bench.workload import Pass, Workload, compiled, plain
from driveops.ops.pooling.op import max_pool2d


def _workloads(*shape: int, headline: bool = False, passes: tuple[Pass, ...] = ("forward", "train")) -> list[Workload]:
    peers = (plain("eager", stock.max_pool2d), *([compiled(stock.max_pool2d)] if headline else []))
    name = "×".join(map(str, shape))

    def workload(case: str, layout: torch.memory_format) -> Workload:
        def make() -> tuple[torch.Tensor]:
            return (torch.randn(shape).relu().contiguous(memory_format=layout),)

        return Workload(max_pool2d, case, make, peers, passes, headline)

    return [workload(name, torch.contiguous_format), workload(f"{name}, channels-last", torch.channels_last)]


WORKLOADS = [
    *_workloads(6, 64, 128, 352, headline=True),
    *_workloads(6, 3, 256, 704),
    *_workloads(1, 100, 116, 200),
    *_workloads(1, 4, 8, 8, passes=("forward",))[:1],
]
