"""Sample arguments of an operator. Each family's `samples.py` has a list named SAMPLES, and is imported on demand."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from driveops.core.settings import backend

Arguments = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Samples:
    """Makers of arguments, which are dicts by name with tensors on the CPU and floats in f32.

    The makers draw from torch's global generator.

    Attributes:
        function: The operator, or a function of plain tensors that wraps it and has its name.
        small: Takes a size from 1 to 4, and makes a few dozen elements at which the operator is smooth.
        cases: Makers by name, which between them reach every branch of the kernels.
        differentiable: The arguments that get a gradient.
        coordinates: The arguments that may stay f32 beside half types.
    """

    function: Callable[..., Any]
    small: Callable[[int], Arguments]
    cases: dict[str, Callable[[], Arguments]]
    differentiable: tuple[str, ...] = ()
    coordinates: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.function.__name__

    def place(
        self, arguments: Arguments, device: torch.device | str, dtype: torch.dtype = torch.float32, mixed: bool = False
    ) -> Arguments:
        """With `mixed`, the coordinates stay f32."""

        def placed(name: str, value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            converts = value.is_floating_point() and not (mixed and name in self.coordinates)
            return value.to(device, dtype if converts else None)

        return {name: placed(name, value) for name, value in arguments.items()}

    def with_grad(self, arguments: Arguments, wanted: Collection[str] | None = None) -> Arguments:
        wanted = self.differentiable if wanted is None else wanted
        return {
            name: value.detach().requires_grad_() if name in wanted and value is not None else value
            for name, value in arguments.items()
        }

    def run(
        self,
        arguments: Arguments,
        wanted: Collection[str] | None = None,
        function: Callable[..., Any] | None = None,
        restride: Callable[[Tensor], Tensor] = lambda grad: grad,
    ) -> list[Tensor]:
        """The outputs, then the `wanted` gradients under a fixed incoming one, which goes through `restride`."""
        arguments = self.with_grad(arguments, wanted)
        outputs = as_list((function or self.function)(**arguments))
        inputs = [value for value in arguments.values() if isinstance(value, Tensor) and value.requires_grad]
        if not inputs:
            return outputs
        grad = torch.randn(outputs[0].shape, generator=torch.Generator().manual_seed(1)).to(outputs[0])
        return [*outputs, *torch.autograd.grad(outputs[0], inputs, restride(grad))]

    def expected(self, arguments: Arguments, **options: Any) -> list[Tensor]:
        """What `run` gives with the plain-PyTorch reference."""
        with backend("reference"):
            return self.run(arguments, **options)


def as_list(result: Any) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result)
