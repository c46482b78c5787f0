"""What an operator must know of an ONNX export that is under way."""

import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch


def is_exporting_onnx() -> bool:
    """The first tests spare other calls the import of `torch.onnx`."""
    return (torch.compiler.is_exporting() or torch.jit.is_tracing()) and torch.onnx.is_in_onnx_export()


def export_option(name: str) -> Any:
    """The exporter tells an operator nothing of its options. So this reads the user's call of `torch.onnx.export`."""
    export = inspect.unwrap(torch.onnx.export).__code__
    return next((frame.f_locals.get(name) for frame in _callers() if frame.f_code is export), None)


def public_name(operator: str) -> str:
    """That of the function which the user's model called. An adapter may call the operator directly."""
    ours = [frame for frame in _callers() if frame.f_globals.get("__name__", "").startswith("driveops.ops.")]
    names = [frame.f_code.co_name for frame in ours if frame.f_code.co_name in sys.modules["driveops"].__all__]
    return f"driveops.{names[-1]}" if names else f"torch.ops.driveops.{operator}"


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    frame = frame and frame.f_back
    while frame is not None:
        yield frame
        frame = frame.f_back
