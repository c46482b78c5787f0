"""One declaration, from which an operator's dispatch, fake, autograd, autocast and vmap registrations are made."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from driveops.core import (
    batching,
    exporting,
    guard,
    jit,
    memory,
    recording,
    replay,
    settings,
    shortcuts,
    symbols,
    torch_private,
)
from driveops.core.backends import ONLY_THE_REFERENCE, Backends, choose
from driveops.core.plan import Plan
from driveops.core.schema import parse
from driveops.core.torch_private import any_requires_grad, inlined_or_untraced, never_traced, nothing_intercepts

LIBRARY = torch.library.Library("driveops", "DEF")
OPERATORS: dict[str, "Operator"] = {}

_CONSTANT_TYPES = ("int", "float", "int[]", "float[]")
_AUTOCAST_KEYS = ("AutocastCPU", "AutocastCUDA", "AutocastXPU", "AutocastMPS", "AutocastPrivateUse1")


class Operator:
    """``torch.ops.driveops.<name>``, with all its registrations.

    Every callable takes the schema's arguments, which have no defaults. The first is a tensor, and picks the backend.

    Args:
        schema: As for `torch.library.define`.
        infer: Checks the arguments and returns the uninitialised output. It is also the fake implementation, so it
            reads no values.
        reference: The plain-PyTorch definition.
        backends: Where its kernels are.
        plan: Takes a platform and the arguments, and returns the plan that the CPU kernel follows.
        validate: Checks that need the tensors' values.
        autocast: Takes the autocast dtype and the arguments, and returns the arguments to run with.
        differentiable: False when the output is of integers.
        waits: Whether on a GPU it reads a value on the host, so that no CUDA graph may hold it.

    Gradients come from the reference unless `define_backward` or `set_gradient` supplies a quicker way. That is how
    the backward operators give second derivatives.

    Attributes:
        backward: The operator that computes the gradients, if it has one.
        symbolic: Its second form, from `allow_changing_numbers`.
    """

    def __init__(
        self,
        schema: str,
        *,
        infer: Callable[..., Any],
        reference: Callable[..., Any],
        backends: Backends = ONLY_THE_REFERENCE,
        plan: Callable[..., Plan] | None = None,
        validate: Callable[..., None] | None = None,
        autocast: Callable[..., tuple[Any, ...]] | None = None,
        differentiable: bool = True,
        waits: bool = False,
    ) -> None:
        self.schema = parse(schema)
        self.name = self.schema.name
        self.infer = infer
        self.reference = reference
        self.backends = backends
        self.plan = plan
        self.validate = validate
        self.differentiable = differentiable
        self.waits = waits
        self.backward: Operator | None = None
        self.symbolic: Operator | None = None
        self._kernels: dict[str, Callable[..., Any] | None] = {}
        self._guard = guard.Guard(self)
        self._function: Any = None
        self._autocasts = autocast is not None
        self._constants = tuple(at for at, each in enumerate(self.schema.parameters) if each.type in _CONSTANT_TYPES)
        self._register(autocast)

    @inlined_or_untraced
    def call(self, *arguments: Any) -> Any:
        """As `overload`, for arguments that already have the schema's types, with tuples or lists for its lists."""
        if (repeat := shortcuts.find(self._run_on_cpu, arguments)) is not None:
            return self._finish_on_cpu(repeat(arguments), arguments)
        if not nothing_intercepts(arguments, self._autocasts):
            return self._dispatch(arguments)
        if self.differentiable and torch.is_grad_enabled() and any_requires_grad(*arguments):
            return self._run_tracked(arguments)
        return self._run(*arguments)

    def set_gradient(
        self, save: Callable[..., None], backward: Callable[..., tuple[Tensor | None, ...]], operator: "Operator"
    ) -> None:
        """Takes ``save(ctx, arguments, output)`` and ``backward(ctx, grads…)``, which calls `operator`."""

        def forward(ctx: Any, *arguments: Any) -> Any:
            with torch_private.below_autograd():
                output = self.call(*arguments)
            save(ctx, arguments, output)
            return output

        self.backward = operator
        self.gradient = (save, backward)
        self._function = gradient_function(self.name, forward, backward)

    def kernel(self, backend: str) -> Callable[..., Any] | None:
        """None where the reference serves."""
        if backend not in self._kernels:
            self._kernels[backend] = self.backends.find(backend, self.name)
        return self._kernels[backend]

    def backend_for(self, tensor: Tensor) -> str:
        backend = choose((tensor,))
        return backend if getattr(self.backends, backend, None) else "reference"

    def fill_on_gpu(self, output: Any, arguments: tuple[Any, ...]) -> bool:
        """Runs the GPU kernel on checked arguments. Returns False if there is none that may serve."""
        return self.backends.gpu is not None and self._guard.run((output,), arguments) is not guard.NO_KERNEL

    def fake(self, *arguments: Any) -> Any:
        """The outputs that a tracer sees."""
        return self.infer(*arguments)

    def outputs_to_fill(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """What a kernel takes before the arguments."""
        return (self.infer(*arguments),)

    def stack(self, parts: Sequence[Tensor]) -> Tensor:
        """One output of each sample, as `torch.vmap` returns them."""
        return torch.stack(list(parts))

    def _register(self, autocast: Callable[..., tuple[Any, ...]] | None) -> None:
        unsafe = (torch.Tag.cudagraph_unsafe,) if self.waits else ()
        LIBRARY.define(str(self.schema), tags=(torch.Tag.pt2_compliant_tag, *unsafe))
        self.overload = getattr(torch.ops.driveops, self.name).default
        LIBRARY.impl(self.name, self._run_dispatched, "CompositeExplicitAutograd")
        if self.differentiable:
            LIBRARY.impl(self.name, self._run_with_autograd, "Autograd", with_keyset=True)
        else:
            LIBRARY.impl(self.name, torch.library.fallthrough_kernel, "Autograd")
        torch.library.register_fake(self.overload, self._fake_unless_refused, lib=LIBRARY)
        torch.library.register_vmap(self.overload, functools.partial(batching.run_each_sample, self), lib=LIBRARY)
        if autocast is not None:
            for key in _AUTOCAST_KEYS:
                LIBRARY.impl(self.name, functools.partial(self._run_with_autocast, autocast), key)
        OPERATORS[self.name] = self

    def _dispatch(self, arguments: tuple[Any, ...]) -> Any:
        if not torch.compiler.is_compiling() and recording.current() and not torch_private.may_autocast_on_cpu():
            return self._run(*arguments)  # What intercepts is our own recorder, which wants to see inside.
        if exporting.is_exporting_onnx() and not self._has_users_translation():
            return self._export(arguments)
        if torch.jit.is_tracing():
            return jit.call_traced(self.schema, arguments)
        if self.symbolic is not None and any(_has_symbol(arguments[at]) for at in self._constants):
            return self.symbolic.call(*arguments)
        return self.overload(*arguments)

    def _has_users_translation(self) -> bool:
        return self.overload in (exporting.export_option("custom_translation_table") or ())

    def _export(self, arguments: tuple[Any, ...]) -> Any:
        function = self.kernel("onnx")
        if function is None:
            raise NotImplementedError(f"{exporting.public_name(self.name)} cannot be exported to ONNX")
        if torch.jit.is_tracing():
            raise NotImplementedError(f"{exporting.public_name(self.name)} is exported to ONNX only with dynamo=True")
        expected = self.infer(*arguments)
        result = function(*arguments)
        return result.to(expected.dtype) if isinstance(expected, Tensor) else result

    def _fake_unless_refused(self, *arguments: Any) -> Any:
        """After an error the ONNX exporter tries Dynamo. That must fail too, or the user would not get the first."""
        if exporting.is_exporting_onnx() and not self._has_users_translation():
            raise NotImplementedError(
                f"torch.ops.driveops.{self.name} has no ONNX form. Export the module itself, not a program made from it"
            )
        return self.fake(*arguments)

    @never_traced
    def _run_dispatched(self, *arguments: Any) -> Any:
        return self._run(*arguments)

    def _run(self, *arguments: Any) -> Any:
        backend = choose(arguments)
        if backend == "cpu" and self.backends.cpu is not None:
            return replay.run(self._run_on_cpu, arguments, self.validate)
        if backend == "gpu" and self.backends.gpu is not None:
            output = self._check(arguments)
            return output if self.fill_on_gpu(output, arguments) else self._fill_from_reference(output, arguments)
        return self._run_reference(*arguments)

    def _run_on_cpu(self, *arguments: Any, validate: Callable[..., None] | None = None) -> Any:
        kernel: Any = self.kernel("cpu")
        output = self.infer(*arguments)
        if validate is not None:
            validate(*arguments)
        for tensor in (output,) if isinstance(output, Tensor) else output:
            memory.prefer_huge_pages(tensor)
        kernel(output, *arguments)
        return output

    def _finish_on_cpu(self, replayed: Any, arguments: tuple[Any, ...]) -> Any:
        """The outputs, from what `_run_on_cpu` or its replay has returned."""
        return replayed

    def _check(self, arguments: tuple[Any, ...]) -> Any:
        output = self.infer(*arguments)
        if self.validate is not None:
            self.validate(*arguments)
        return output

    def _run_reference(self, *arguments: Any) -> Any:
        return self._fill_from_reference(self._check(arguments), arguments)

    def _fill_from_reference(self, output: Any, arguments: tuple[Any, ...]) -> Any:
        with torch_private.without_autocast(arguments[0]):
            result = self.reference(*arguments)
        # Copying gives the dtype and strides that `infer` promised, and never an alias of an input.
        if isinstance(output, Tensor):
            return output.copy_(result)
        return type(output)(each.copy_(value) for each, value in zip(output, result, strict=True))

    def _run_tracked(self, arguments: tuple[Any, ...]) -> Any:
        return self._function.apply(*arguments) if self._function else self._run_reference(*arguments)

    def _run_transformed(self, keys: torch.DispatchKeySet, arguments: tuple[Any, ...]) -> Any:
        """The reference gives the values and their derivatives, which a kernel would lose.

        An outer `vmap` may hide the arguments' values from `validate`. So a plain call comes first, which checks them
        sample by sample, and makes an output that is batched if any of them is.
        """
        detached = tuple(each.detach() if isinstance(each, Tensor) else each for each in arguments)
        return self._fill_from_reference(self._run_below_autograd(keys, detached), arguments)

    @never_traced
    def _run_with_autograd(self, keys: torch.DispatchKeySet, *arguments: Any) -> Any:
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        if any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
            return self._run_transformed(keys, arguments)
        if not (torch.is_grad_enabled() and any_requires_grad(*tensors)):
            return self._run_below_autograd(keys, arguments)
        if any(is_transformed(each) for each in tensors):
            return self._run_transformed(keys, arguments)
        return self._run_tracked(arguments)

    def _run_below_autograd(self, keys: torch.DispatchKeySet, arguments: tuple[Any, ...]) -> Any:
        with torch_private.below_autograd():
            if torch_private.is_plain_below_autograd(keys):  # Spares a second trip through the dispatcher.
                return self._run(*arguments)
            return torch_private.redispatch_below_autograd(self.overload, keys, arguments)

    @never_traced
    def _run_with_autocast(self, rule: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
        dtype = torch.get_autocast_dtype(arguments[0].device.type)
        with torch_private.without_autocast(arguments[0]):
            return self.call(*rule(dtype, *arguments))


def is_transformed(tensor: Tensor) -> bool:
    """Whether a transform of `torch.func` has wrapped it."""
    return torch.func.debug_unwrap(tensor, recurse=False) is not tensor


def _has_symbol(numbers: Any) -> bool:
    listed = numbers if isinstance(numbers, (tuple, list)) else (numbers,)
    return any(symbols.is_symbol(number) for number in listed)


def gradient_function(name: str, forward: Callable[..., Any], backward: Callable[..., Any]) -> Any:
    """An autograd function whose backward pass runs under the backend and platform that its forward pass had."""

    @never_traced
    def remember(ctx: Any, *arguments: Any) -> Any:
        ctx.settings = settings.current()
        return forward(ctx, *arguments)

    @inlined_or_untraced
    def recall(ctx: Any, *grads: Tensor) -> Any:
        if ctx.settings is settings.DEFAULT:
            return backward(ctx, *grads)
        with settings.applied(ctx.settings):  # By now the block may have ended, or this is another thread.
            return backward(ctx, *grads)

    methods = {"forward": staticmethod(remember), "backward": staticmethod(recall)}
    return type(name.title().replace("_", ""), (torch.autograd.Function,), methods)
