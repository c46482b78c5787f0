from collections.abc import Hashable
from typing import Any

from torch import Tensor

from driveops.core.operator import OPERATORS
from driveops.core.plan import ceil_div
from driveops.core.trial import Source, Trial, for_backward
from driveops.ops.losses.gpu_plan import LOGITS

_MOST_CLASSES = 48


def _classes_of(input: Tensor) -> int:
    """A number that Triton treats as it does the real one."""
    return min(input.shape[1], _MOST_CLASSES + input.shape[1] % 16)


def _of_rows(input: Tensor, target: Tensor, weight: Tensor | None, *rest: Any) -> Hashable:
    return _classes_of(input), weight is None, rest[-1] == "none"


def _rows(source: Source, input: Tensor, target: Tensor, weight: Tensor | None, *rest: Any) -> tuple[Any, ...]:
    classes = _classes_of(input)
    rows = ceil_div(source.programs * LOGITS, max(1, classes)) - 1
    logits = source.uniform(-6, 6, rows, classes, dtype=input.dtype)
    weights = None if weight is None else source.uniform(0.5, 2, classes, dtype=weight.dtype)
    return logits, source.integers(-1, classes + 1, rows, dtype=target.dtype), weights, 1.5, 0.25, rest[-1]


def _heatmap(source: Source, input: Tensor, target: Tensor, *rest: Any) -> tuple[Any, ...]:
    size = source.programs * LOGITS - 1
    heat = source.uniform(0, 1.1, size, dtype=target.dtype).clamp(max=1)
    return source.uniform(-6, 6, size, dtype=input.dtype), heat, 2.0, 4.0, rest[-1]


def _with_divisor(forward: Trial, name: str) -> Trial:
    """The backward operator takes the saved divisor after the incoming gradient."""
    operator = OPERATORS[name]
    plain = for_backward(forward, lambda *arguments: operator.infer(*arguments)[0])

    def make(source: Source, grad: Tensor, divisor: Tensor, *rest: Any) -> tuple[Any, ...]:
        grad, *arguments, needed = plain.make(source, grad, *rest)
        return grad, operator.reference(*arguments)[1], *arguments, needed

    return Trial(lambda grad, divisor, *rest: plain.configuration(grad, *rest), make)


sigmoid_focal_loss = Trial(_of_rows, _rows)
sigmoid_focal_loss_backward = _with_divisor(sigmoid_focal_loss, "sigmoid_focal_loss")
gaussian_focal_loss = Trial(lambda *arguments: arguments[-1] == "none", _heatmap)
gaussian_focal_loss_backward = _with_divisor(gaussian_focal_loss, "gaussian_focal_loss")
