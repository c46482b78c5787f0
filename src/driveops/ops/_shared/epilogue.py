"""What may follow a convolution within its kernel, in inference."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core.symbols import surely_same_shape


class Epilogue(NamedTuple):
    """``relu(output + residual)``, of which either step may be left out. NaN stays."""

    residual: Tensor | None = None
    relu: bool = False

    def fits(self, shape: Sequence[int], dtype: torch.dtype) -> bool:
        """Whether a kernel with such an output can do it. None broadcasts or promotes."""
        residual = self.residual
        return residual is None or (residual.dtype is dtype and surely_same_shape(residual.shape, shape))

    def apply(self, output: Tensor) -> Tensor:
        """The same steps in plain PyTorch. They may overwrite `output`."""
        if self.residual is not None:
            output = output.add_(self.residual) if self.fits(output.shape, output.dtype) else output + self.residual
        return output.relu_() if self.relu else output
