"""Operators whose outputs have as many rows as the values decide."""

from collections.abc import Callable
from typing import Any

import torch

from driveops.core import backends
from driveops.core.operator import LIBRARY, Operator


class DataDependentOperator(Operator):
    """Its kernels are ``name(*arguments)``, and return their outputs. It has no gradient.

    Args:
        check: Checks the arguments without reading values.
        allocate: Takes the number of rows and the arguments, and returns uninitialised outputs, for tracing.
    """

    def __init__(self, schema: str, *, check: Callable[..., Any], allocate: Callable[..., Any], **rest: Any) -> None:
        self._allocate = allocate
        super().__init__(schema, infer=check, differentiable=False, **rest)

    def _register_fake(self) -> None:
        def fake(*arguments: Any) -> Any:
            self.infer(*arguments)
            return self._allocate(torch.library.get_ctx().new_dynamic_size(), *arguments)

        torch.library.register_fake(self.overload, fake, lib=LIBRARY)

    def _run(self, *arguments: Any) -> Any:
        self._check(arguments)
        kernel = backends.find_kernel(self.package, backends.choose(arguments), self.name)
        with torch.no_grad(), torch._C._DisableAutocast():
            return (kernel or self.reference)(*arguments)
