"""From a workload to rows: check, then time."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from driveops.bench import passes
from driveops.bench.machine import Limits
from driveops.bench.passes import TOLERANCES, Call
from driveops.bench.timing import gpu_milliseconds, interleave, peak_bytes
from driveops.bench.workload import Pass, Peer, Workload
from driveops.compat.installation import installed_names
from driveops.core.comparison import difference
from driveops.ops.bev.op import BevGroups

OURS = "driveops"

# Peers round their coordinates in other ways, and sum half types as halves.
_PEER_TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-2, torch.float16: 0.5, torch.bfloat16: 0.5}
_PRODUCTS_PER_PASS = {"forward": 1, "backward": 2, "train": 3}


@dataclasses.dataclass(frozen=True)
class Result:
    name: str
    milliseconds: float
    spread: float
    peak_bytes: int | None  # Of peers, only on headline workloads and if they use torch's allocator.
    yardstick: bool = False
    gpu_milliseconds: float | None = None  # Without the waits for the host.


@dataclasses.dataclass(frozen=True)
class Row:
    operator: str
    case: str
    which: Pass
    dtype: str
    error: float
    ours: Result
    peers: list[Result]
    left_out: dict[str, str]  # Peers, and why.
    limit: str  # "copy" or "matrix", whichever binds.
    share_of_limit: float

    @property
    def best_peer(self) -> Result | None:
        return min((peer for peer in self.peers if not peer.yardstick), key=lambda p: p.milliseconds, default=None)


def run(workload: Workload, dtype: torch.dtype, device: torch.device, limits: Limits, seconds: float) -> Iterator[Row]:
    torch.manual_seed(0)
    arguments = place(workload, workload.make_arguments(), dtype, device)
    output = passes.make_call(workload.function, arguments, "forward")()[0]
    grad = torch.randn_like(output) if output.is_floating_point() else None
    for which in workload.passes:
        call = passes.make_changing_call(workload.function, arguments, which, grad, workload.changing)
        results = call()
        expected = passes.reference_results(workload.function, arguments, which, grad)
        error = _check_ours(workload, which, results, expected, dtype)

        peer_calls = {}
        left_out = {}
        for peer in workload.peers:
            if not _takes_part(peer, which, dtype, device):
                continue
            try:
                if peer.name in installed_names():
                    raise RuntimeError("our adapter stands in for it")
                function = peer.prepare(*arguments)
                peer_call = passes.make_changing_call(function, arguments, which, grad, workload.changing)
                _check_peer(peer, peer_call(), expected, dtype)
                peer_calls[peer.name] = peer_call
            except ImportError:
                left_out[peer.name] = "not installed"
            except Exception as failure:  # A peer may fail in any way, and the others should still be timed.
                left_out[peer.name] = str(failure).strip().partition("\n")[0][:100] or type(failure).__name__

        floors = _floors(workload, arguments, which, results, limits)
        del results, expected
        ours, others = _measure(workload, call, peer_calls, device, seconds)
        limit = max(floors, key=floors.__getitem__)
        share = 1e3 * floors[limit] / (ours.gpu_milliseconds or ours.milliseconds)
        dtype_name = str(dtype).removeprefix("torch.")
        yield Row(workload.operator, workload.case, which, dtype_name, error, ours, others, left_out, limit, share)


def place(workload: Workload, arguments: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> list[Any]:
    def placed(index: int, argument: Any) -> Any:
        if not isinstance(argument, Tensor):
            return argument.to(device) if isinstance(argument, BevGroups) else argument
        keeps_dtype = not argument.is_floating_point() or (index in workload.coordinates and dtype.itemsize == 2)
        return argument.to(device, None if keeps_dtype else dtype)

    return [placed(index, argument) for index, argument in enumerate(arguments)]


def _measure(
    workload: Workload, call: Call, peer_calls: dict[str, Call], device: torch.device, seconds: float
) -> tuple[Result, list[Result]]:
    """Our result, and the peers'."""
    calls = {OURS: call, **peer_calls}
    timings = interleave(calls, device, seconds)

    def result(name: str, has_memory: bool, yardstick: bool) -> Result:
        return Result(
            name=name,
            milliseconds=timings[name].milliseconds,
            spread=timings[name].spread,
            peak_bytes=peak_bytes(calls[name], device) if has_memory else None,
            yardstick=yardstick,
            gpu_milliseconds=gpu_milliseconds(calls[name], device) if device.type == "cuda" else None,
        )

    ours = result(OURS, has_memory=True, yardstick=False)
    peers = [peer for peer in workload.peers if peer.name in peer_calls]
    return ours, [result(peer.name, peer.uses_torch and workload.headline, peer.yardstick) for peer in peers]


def _takes_part(peer: Peer, which: Pass, dtype: torch.dtype, device: torch.device) -> bool:
    is_cpu_f32 = dtype is torch.float32 and device.type == "cpu"
    return (peer.trains or which == "forward") and (is_cpu_f32 or not peer.cpu_f32_only)


def _check_ours(
    workload: Workload, which: Pass, results: list[Tensor], expected: list[Tensor], dtype: torch.dtype
) -> float:
    """Returns the error."""
    checked = len(results) if workload.layers == 1 else 1
    error = difference(results[:checked], expected[:checked])
    if error > TOLERANCES[dtype] * math.sqrt(workload.layers):
        raise ArithmeticError(f"{workload.operator} {workload.case} {which} is off the reference by {error:.1e}")
    return error


def _check_peer(peer: Peer, results: list[Tensor], expected: list[Tensor], dtype: torch.dtype) -> None:
    # Only the first result: a gradient jumps where a sample crosses a pixel, and peers round differently.
    if peer.checked and (error := difference(results[:1], expected[:1])) > _PEER_TOLERANCES[dtype]:
        raise ArithmeticError(f"its result is off by {error:.1e}")


def _floors(
    workload: Workload, arguments: list[Any], which: Pass, results: list[Tensor], limits: Limits
) -> dict[str, float]:
    """Seconds to read each input and write each result once, and to do the matrix products."""
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    read = workload.bytes_read(*arguments) if workload.bytes_read else sum(tensor.nbytes for tensor in tensors)
    written = sum(each.nbytes for each in {result.data_ptr(): result for result in results}.values())
    incoming_gradient = results[0].nbytes if which == "train" else 0
    flops = workload.flops(*arguments) * _PRODUCTS_PER_PASS[which] if workload.flops else 0
    return {
        "copy": (read + written + incoming_gradient) / limits.bytes_per_second,
        "matrix": flops / limits.flops_per_second,
    }
