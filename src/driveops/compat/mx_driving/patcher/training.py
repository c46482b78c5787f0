"""Profiling and stopping a training run. The runners of mmcv 1 and mmengine both announce its steps to `call_hook`."""

import dataclasses
import functools
import sys
from typing import Any

import torch
from torch import profiler

from driveops.compat.mx_driving.patcher.kinds import AtomicPatch, Function
from driveops.compat.mx_driving.patcher.versions import is_mmcv_v1x


def make_profiler(path: str, level: int, **schedule: int) -> profiler.profile:
    """Level 0 records only the GPU, if there is one. 1 adds the CPU and shapes, and 2 stacks and memory."""
    activities = [profiler.ProfilerActivity.CUDA] if torch.cuda.is_available() else []
    if level > 0 or not activities:
        activities.append(profiler.ProfilerActivity.CPU)
    return profiler.profile(
        activities=activities,
        schedule=profiler.schedule(**schedule),
        on_trace_ready=profiler.tensorboard_trace_handler(path),
        record_shapes=level > 0,
        with_stack=level > 1,
        profile_memory=level > 1,
    )


@dataclasses.dataclass
class Watch:
    profiling: dict[str, Any] | None = None  # The arguments of `make_profiler`.
    last_step: int | None = None
    _running: profiler.profile | None = None

    def patch(self) -> AtomicPatch:
        runner = "mmcv.runner.BaseRunner" if is_mmcv_v1x() else "mmengine.runner.Runner"
        return AtomicPatch(f"{runner}.call_hook", target_wrapper=self._wrap)

    def _wrap(self, original: Function) -> Function:
        @functools.wraps(original)
        def call_hook(runner: Any, fn_name: str, **named: Any) -> None:
            original(runner, fn_name, **named)
            self._notice(runner, fn_name)

        return call_hook

    def _notice(self, runner: Any, event: str) -> None:
        if event == "before_train_iter" and self.profiling is not None and self._running is None:
            self._running = make_profiler(**self.profiling)
            self._running.start()
        elif event == "after_train_iter":
            if self._running is not None:
                self._running.step()
            if runner.iter + 1 == self.last_step:  # It counts a step after these hooks.
                self._stop_profiler()
                sys.exit(0)
        elif event == "after_run":
            self._stop_profiler()

    def _stop_profiler(self) -> None:
        if self._running is not None:
            self._running.stop()
            self._running = None
