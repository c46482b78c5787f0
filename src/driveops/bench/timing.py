"""Time and memory of calls."""

import contextlib
import gc
import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

_SHORTEST_SAMPLE = 2e-3  # Seconds. Quicker calls are repeated within one sample.
_FEWEST_ROUNDS = 7
_MOST_ROUNDS = 101
_SLOW_CALL = 1.5  # Seconds
_SLOW_SAMPLES = 3  # A slow call is sampled only so often.
# Idle threads of one library spin for a while, and would take a core from the next.
_SETTLING_TIME = 0.02


class Timing(NamedTuple):
    milliseconds: float  # The median.
    spread: float  # The interquartile range, over the median.
    fastest: float


def interleave(
    calls: Mapping[str, Callable[[], Any]], device: torch.device, seconds: float, rounds: int = _FEWEST_ROUNDS
) -> dict[str, Timing]:
    """Times the calls in turn, for `rounds` rounds and on until `seconds` have passed. They have all run before."""
    probes = {name: _time(call, 1, device) for name, call in calls.items()}
    repeats = {name: _repeats(calls[name], probe, device) for name, probe in probes.items()}
    samples = {name: [probe] if probe > _SLOW_CALL else [] for name, probe in probes.items()}
    deadline = time.perf_counter() + seconds
    gc.collect()
    for done in range(1, _MOST_ROUNDS + 1):
        for name, call in calls.items():
            if probes[name] > _SLOW_CALL and len(samples[name]) >= _SLOW_SAMPLES:
                continue
            if device.type == "cpu":
                time.sleep(_SETTLING_TIME)
            if probes[name] < 0.1:  # Untimed, so that each finds its threads awake and the caches as it leaves them.
                call()
            samples[name].append(_time(call, repeats[name], device))
        if done >= rounds and time.perf_counter() > deadline:
            break
    return {name: _summarise(times) for name, times in samples.items()}


def peak_bytes(call: Callable[[], Any], device: torch.device) -> int:
    """The most that the call holds of torch's memory at once, its results included."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    with _without_stderr(), torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        call()
    recorded: Any = profile.kineto_results
    events = sorted((event for event in recorded.events() if event.name() == "[memory]"), key=lambda e: e.start_ns())
    return max(itertools.accumulate((event.nbytes() for event in events), initial=0))


def _repeats(call: Callable[[], Any], probe: float, device: torch.device) -> int:
    """A single quick call finds the caches cold, and says little about how many will fill a sample."""
    if probe < _SHORTEST_SAMPLE:
        probe = _time(call, max(2, int(_SHORTEST_SAMPLE / probe)), device)
    return max(1, int(_SHORTEST_SAMPLE / probe))


def gpu_milliseconds(call: Callable[[], Any], device: torch.device, repeats: int = 5) -> float:
    """How long the call keeps the GPU busy: its time when the host is far enough ahead, or in a CUDA graph."""
    with _without_stderr(), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(repeats):
            call()
        torch.cuda.synchronize(device)
    recorded: Any = profile.profiler
    on_gpu = [each for each in recorded.kineto_results.events() if each.device_type() == torch.autograd.DeviceType.CUDA]
    return sum(each.duration_ns() for each in on_gpu) / 1e6 / repeats


def _time(call: Callable[[], Any], repeats: int, device: torch.device) -> float:
    """Seconds a call."""
    if device.type != "cuda":
        began = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - began) / repeats
    with torch.cuda.device(device):
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda.synchronize()
        start.record()
        for _ in range(repeats):
            call()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / 1e3 / repeats


def _summarise(times: list[float]) -> Timing:
    low, median, high = statistics.quantiles(times, n=4, method="inclusive")
    return Timing(1e3 * median, (high - low) / median, 1e3 * min(times))


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """The profiler's C++ side announces each start and stop."""
    sys.stderr.flush()
    kept = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
