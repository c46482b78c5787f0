"""One definition, from which an operator's dispatch, fake, autograd, autocast and vmap registrations are made."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from driveops.core import backends, batching, dynamo, jit, memory, settings, symbols
from driveops.core.plan import Plan
from driveops.core.shortcut import keyset, nothing_intercepts

LIBRARY = torch.library.Library("driveops", "DEF")
OPERATORS: dict[str, "Operator"] = {}

_CONSTANT_TYPES = ("int", "float", "List[int]", "List[float]")
_AUTOCAST_KEYS = ("AutocastCPU", "AutocastCUDA", "AutocastXPU", "AutocastMPS", "AutocastPrivateUse1")

# What the dispatcher passes for ordinary tensors, when no mode, subclass or lazy view waits below autograd.
_PLAIN_KEYSETS = {keyset(device, f"Autograd{device}") for device in ("CPU", "CUDA")}


class Operator:
    """``torch.ops.driveops.<name>``, with all its registrations.

    Every callable takes the schema's arguments, which have no defaults. The first is a tensor, and picks the backend.

    Args:
        schema: As for `torch.library.define`.
        package: The family. Its ``cpu`` and ``gpu`` modules have ``name(output, *arguments)``, which fills the output.
        infer: Checks the arguments and returns the uninitialised output. It is also the fake implementation, so it
            reads no values.
        reference: The plain-PyTorch definition.
        plan: Takes a platform and the arguments, and returns the plan that the kernel follows.
        validate: Checks that need the tensors' values.
        autocast: Takes the autocast dtype and the arguments, and returns the arguments to run with.
        differentiable: False when the output is of integers.

    Gradients come from the reference unless `set_gradient` supplies a quicker way. That is how the backward operators
    give second derivatives.
    """

    def __init__(
        self,
        schema: str,
        *,
        package: str,
        infer: Callable[..., Any],
        reference: Callable[..., Any],
        plan: Callable[..., Plan] | None = None,
        validate: Callable[..., None] | None = None,
        autocast: Callable[..., tuple[Any, ...]] | None = None,
        differentiable: bool = True,
    ) -> None:
        self.name = schema.partition("(")[0]
        self.schema, self.package = schema, package
        self.infer, self.reference, self.plan, self.validate = infer, reference, plan, validate
        self.symbolic: Operator | None = None  # See `allow_changing_numbers`.
        self._function: Any = None
        self._differentiable, self._autocasts = differentiable, autocast is not None

        LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        self.overload = getattr(torch.ops.driveops, self.name).default
        LIBRARY.impl(self.name, self._run_dispatched, "CompositeExplicitAutograd")
        if differentiable:
            LIBRARY.impl(self.name, self._run_with_autograd, "Autograd", with_keyset=True)
        else:
            LIBRARY.impl(self.name, torch.library.fallthrough_kernel, "Autograd")
        torch.library.register_fake(self.overload, self.fake, lib=LIBRARY)
        torch.library.register_vmap(self.overload, functools.partial(batching.run_each_sample, self), lib=LIBRARY)
        if autocast is not None:
            for key in _AUTOCAST_KEYS:
                LIBRARY.impl(self.name, functools.partial(self._run_with_autocast, autocast, key), key)
        OPERATORS[self.name] = self
        # Dynamo can read no schema, so the positions of the numbers that it would make constants are listed here.
        parameters = enumerate(self.overload._schema.arguments)
        self._constants = tuple(at for at, each in parameters if str(each.real_type) in _CONSTANT_TYPES)

    @dynamo.untraced
    def call(self, *arguments: Any) -> Any:
        """As `overload`, for arguments that already have the schema's types, with tuples or lists for its lists."""
        if not nothing_intercepts(arguments) or (self._autocasts and torch._C._is_any_autocast_enabled()):
            return self._dispatch(arguments)
        if self._differentiable and torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
            return self._run_tracked(arguments)
        return self._run(*arguments)

    def set_gradient(self, save: Callable[..., None], backward: Callable[..., tuple[Tensor | None, ...]]) -> None:
        """Takes ``save(ctx, arguments, output)`` and ``backward(ctx, grad)``, as an autograd function would."""

        def forward(ctx: Any, *arguments: Any) -> Tensor:
            with torch._C._AutoDispatchBelowAutograd():
                output = self.call(*arguments)
            save(ctx, arguments, output)
            return output

        self.gradient = (save, backward)
        self._function = gradient_function(self.name, forward, backward)

    def backend_for(self, tensor: Tensor) -> str:
        backend = backends.choose((tensor,))
        return backend if backends.find_kernel(self.package, backend, self.name) else "reference"

    def fake(self, *arguments: Any) -> Any:
        """The outputs that a tracer sees."""
        return self.infer(*arguments)

    def stack(self, parts: Sequence[Tensor]) -> Tensor:
        """One output of each sample, as `torch.vmap` returns them."""
        return torch.stack(list(parts))

    def _dispatch(self, arguments: tuple[Any, ...]) -> Any:
        is_traced = torch.jit.is_tracing()
        if (is_traced or torch.compiler.is_exporting()) and torch.onnx.is_in_onnx_export():
            return self._export(arguments)
        if is_traced:
            return jit.call_traced(self.overload, arguments)
        if self.symbolic is not None and any(_has_symbol(arguments[at]) for at in self._constants):
            return self.symbolic.call(*arguments)
        return self.overload(*arguments)

    def _export(self, arguments: tuple[Any, ...]) -> Any:
        """The family's ``onnx`` module has ``name(*arguments)``, in operators that ONNX has."""
        function = backends.find_kernel(self.package, "onnx", self.name)
        if function is None:
            raise NotImplementedError(f"the driveops operator {self.name} cannot be exported to ONNX")
        if torch.jit.is_tracing():
            raise NotImplementedError(f"the driveops operator {self.name} is exported to ONNX only with dynamo=True")
        expected, result = self.infer(*arguments), function(*arguments)
        return result.to(expected.dtype) if isinstance(result, Tensor) else result

    @dynamo.untraced
    def _run_dispatched(self, *arguments: Any) -> Any:
        return self._run(*arguments)

    def _run(self, *arguments: Any) -> Any:
        backend = backends.choose(arguments)
        kernel = backends.find_kernel(self.package, backend, self.name)
        if kernel is None:
            return self._run_reference(*arguments)
        output = self._check(arguments)
        if backend == "cpu":
            for tensor in output if type(output) is list else (output,):
                memory.prefer_huge_pages(tensor)
        kernel(output, *arguments)
        return output

    def _check(self, arguments: tuple[Any, ...]) -> Any:
        output = self.infer(*arguments)
        if self.validate is not None:
            self.validate(*arguments)
        return output

    def _run_reference(self, *arguments: Any) -> Any:
        return self._fill_from_reference(self._check(arguments), arguments)

    def _fill_from_reference(self, output: Any, arguments: tuple[Any, ...]) -> Any:
        with torch._C._DisableAutocast():
            result = self.reference(*arguments)
        # Copying gives the dtype and strides that `infer` promised, and never an alias of an input.
        if isinstance(output, Tensor):
            return output.copy_(result)
        return [each.copy_(value) for each, value in zip(output, result, strict=True)]

    def _run_tracked(self, arguments: tuple[Any, ...]) -> Any:
        return self._function.apply(*arguments) if self._function else self._run_reference(*arguments)

    def _run_transformed(self, keys: torch.DispatchKeySet, arguments: tuple[Any, ...]) -> Any:
        """The reference gives the values and their derivatives.

        An outer `vmap` may hide the arguments' values from `validate`. So a plain call comes first, which checks them
        sample by sample, and makes an output that is batched if any of them is.
        """
        detached = tuple(each.detach() if isinstance(each, Tensor) else each for each in arguments)
        return self._fill_from_reference(self._run_below_autograd(keys, detached), arguments)

    @dynamo.untraced
    def _run_with_autograd(self, keys: torch.DispatchKeySet, *arguments: Any) -> Any:
        if not _carries_derivatives(arguments):
            return self._run_below_autograd(keys, arguments)
        return self._run_transformed(keys, arguments) if needs_reference_autograd() else self._run_tracked(arguments)

    def _run_below_autograd(self, keys: torch.DispatchKeySet, arguments: tuple[Any, ...]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            if keys.raw_repr() in _PLAIN_KEYSETS:  # Spares a second trip through the dispatcher.
                return self._run(*arguments)
            return self.overload.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

    @dynamo.untraced
    def _run_with_autocast(self, rule: Callable[..., tuple[Any, ...]], key: str, *arguments: Any) -> Any:
        dtype = torch.get_autocast_dtype(arguments[0].device.type)
        with torch._C._ExcludeDispatchKeyGuard(torch.DispatchKeySet(getattr(torch.DispatchKey, key))):
            return self.call(*rule(dtype, *arguments))


def needs_reference_autograd() -> bool:
    """Forward-mode derivatives and `torch.func` transforms would lose their tangents in a kernel."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def _carries_derivatives(arguments: tuple[Any, ...]) -> bool:
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
        return True
    if forward_ad._current_level < 0:
        return False
    return any(isinstance(each, Tensor) and forward_ad.unpack_dual(each).tangent is not None for each in arguments)


def _has_symbol(numbers: Any) -> bool:
    listed = numbers if isinstance(numbers, (tuple, list)) else (numbers,)
    return any(symbols.is_symbol(number) for number in listed)


def gradient_function(name: str, forward: Callable[..., Tensor], backward: Callable[..., Any]) -> Any:
    """An autograd function whose backward pass runs under the backend and platform that its forward pass had."""

    @dynamo.untraced
    def remember(ctx: Any, *arguments: Any) -> Tensor:
        ctx.settings = settings.current()
        return forward(ctx, *arguments)

    @dynamo.untraced
    def recall(ctx: Any, grad: Tensor) -> Any:
        if ctx.settings is settings.DEFAULT:
            return backward(ctx, grad)
        with settings.applied(ctx.settings):  # By now the block may have ended, or this is another thread.
            return backward(ctx, grad)

    methods = {"forward": staticmethod(remember), "backward": staticmethod(recall)}
    return type(name.title().replace("_", ""), (torch.autograd.Function,), methods)
