"""All that driveops uses of torch's private API, which any release may change.

Each name here works without it, more slowly: calls then take the ordinary dispatcher. The exceptions are three things
that torch offers no other way to do, and that are then left undone: `register_node`, `register_named_tuple` and
`assume_when_asked`.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.utils
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn import Parameter

Function = TypeVar("Function", bound=Callable[..., Any])


def _find(path: str, owner: Any = torch) -> Any:
    """None if it is gone."""
    return functools.reduce(lambda found, name: getattr(found, name, None), path.split("."), owner)


def _keys(*names: str) -> Any:
    sets = [torch.DispatchKeySet(getattr(torch.DispatchKey, name)) for name in names]
    return functools.reduce(lambda joined, more: joined | more, sets)


# Skipping the dispatcher, whose two trips between Python and C++ cost more than a small kernel.

_function_mode_is_on = _find("_C._is_torch_function_mode_enabled")
_keys_of_thread = _find("_C._dispatch_tls_local_include_set")
_keys_of_tensor = _find("_C._dispatch_keys")
_autocast_is_on = _find("_C._is_any_autocast_enabled")
_forward_ad: Any = torch.autograd.forward_ad
_profiler: Any = torch.autograd.profiler
_PROBES = (
    _function_mode_is_on,
    _keys_of_thread,
    _keys_of_tensor,
    _autocast_is_on,
    _find("autograd.forward_ad._current_level"),
    _find("autograd.profiler._is_profiler_enabled"),
)
CAN_SKIP_DISPATCHER = all(probe is not None for probe in _PROBES)

# Of each pair, the second is what inference mode leaves. Modes, tracers, transforms and lazy views all add keys.
_PLAIN_THREADS = {_keys("BackendSelect", "ADInplaceOrView").raw_repr(), _keys("BackendSelect").raw_repr()}
_PLAIN_TENSORS = {
    _keys(device, f"Autocast{device}", *tracking).raw_repr()
    for device in ("CPU", "CUDA")
    for tracking in ((f"Autograd{device}", "ADInplaceOrView"), ())
}
_PLAIN_CONSTANTS = frozenset((int, float, bool, str, tuple, list, type(None)))  # `isinstance` is slow to say no.


def thread_is_plain() -> bool:
    """Whether no mode, tracer, transform or profiler would see a call. False if that is not known."""
    return CAN_SKIP_DISPATCHER and not (
        _function_mode_is_on()
        or _forward_ad._current_level >= 0
        or _profiler._is_profiler_enabled
        or _keys_of_thread().raw_repr() not in _PLAIN_THREADS
    )


def nothing_intercepts(arguments: tuple[Any, ...], autocasts: bool = False) -> bool:
    """Whether the dispatcher would do no more than call the operator, autograd apart. False if that is not known."""
    if is_compiling() or not thread_is_plain() or (autocasts and _autocast_is_on()):
        return False
    for argument in arguments:
        kind = type(argument)
        if kind is Tensor or kind is Parameter:
            if _keys_of_tensor(argument).raw_repr() not in _PLAIN_TENSORS:
                return False
        elif kind not in _PLAIN_CONSTANTS and isinstance(argument, Tensor):
            return False
    return True


_TensorGuards = _find("_C._dynamo.guards.TensorGuards")


def likeness_check(tensors: tuple[Tensor, ...]) -> Callable[..., bool] | None:
    """What tells whether others have their types, dtypes, shapes, strides, `requires_grad` and dispatch keys.

    It holds none of them, and may refuse a tensor that comes twice.
    """
    if _TensorGuards is None:
        return None
    return _TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


# Autograd.


def _any_requires_grad(*arguments: Any) -> bool:
    return any(isinstance(each, Tensor) and each.requires_grad for each in arguments)


any_requires_grad: Callable[..., bool] = _find("_C._any_requires_grad") or _any_requires_grad

# Within it, torch's own operators spare themselves autograd's bookkeeping.
below_autograd: Any = _find("_C._AutoDispatchBelowAutograd") or contextlib.nullcontext

_set_excluded = _find("_C._SetExcludeDispatchKeyGuard")
_KEYS_BELOW_AUTOGRAD = _find("_C._after_autograd_keyset")

# What the dispatcher passes for ordinary tensors, when no mode, subclass or lazy view waits below autograd.
_PLAIN_AT_AUTOGRAD = {_keys(device, f"Autograd{device}").raw_repr() for device in ("CPU", "CUDA")}


def is_plain_below_autograd(keys: torch.DispatchKeySet) -> bool:
    return keys.raw_repr() in _PLAIN_AT_AUTOGRAD


def redispatch_below_autograd(overload: Any, keys: torch.DispatchKeySet, arguments: tuple[Any, ...]) -> Any:
    if _KEYS_BELOW_AUTOGRAD is not None:
        return overload.redispatch(keys & _KEYS_BELOW_AUTOGRAD, *arguments)
    while True:  # Keys above autograd's may still be in the set.
        highest = keys.highestPriorityTypeId()
        keys = keys.remove(highest)
        if highest.name.startswith("Autograd"):
            return overload.redispatch(keys, *arguments)


@contextlib.contextmanager
def autograd_again() -> Iterator[None]:
    """Undoes `below_autograd`, also where torch has entered it."""
    views = _set_excluded(torch.DispatchKey.ADInplaceOrView, False) if _set_excluded else contextlib.nullcontext()
    with torch.inference_mode(False), views, torch.enable_grad():
        yield


def may_be_view(tensor: Tensor) -> bool:
    return getattr(tensor, "_base", tensor) is not None


def count_edits(tensor: Tensor) -> int | None:
    """How often it has been written to in place, also through a view. None if that is not known."""
    return None if tensor.is_inference() else getattr(tensor, "_version", None)


may_autocast_on_cpu: Callable[[], bool] = _autocast_is_on or functools.partial(torch.is_autocast_enabled, "cpu")

_disable_autocast = _find("_C._DisableAutocast")


def without_autocast(tensor: Tensor) -> Any:
    """A context for operations on this tensor's device."""
    if _disable_autocast is not None:
        return _disable_autocast()
    device = tensor.device.type
    return (
        torch.autocast(device, enabled=False) if torch.amp.is_autocast_available(device) else contextlib.nullcontext()
    )


# Dynamo. Its public decorators import it, which takes seconds.

_set_strategy = _find("_C._dynamo.eval_frame.set_code_exec_strategy")
_strategy = _find("_C._dynamo.eval_frame._FrameExecStrategy")
_SKIP = _find("_C._dynamo.eval_frame._FrameAction.SKIP")
_CAN_SKIP_FRAMES = all(each is not None for each in (_set_strategy, _strategy, _SKIP))


def inlined_or_untraced(function: Function) -> Function:
    """Dynamo may inline `function` into a graph, but makes no graph of it alone, nor then of anything that it calls.

    After a graph break it would otherwise compile each small function that is called. This costs nothing at run time.
    """
    if _CAN_SKIP_FRAMES:
        _set_strategy(function.__code__, _strategy(_SKIP, _SKIP))
    return function


def never_traced(function: Function) -> Function:
    """For what runs below the dispatcher. Tracing a launch would free its buffers before the kernel has run."""
    return inlined_or_untraced(function) if _CAN_SKIP_FRAMES else torch.compiler.disable(function)


def break_graph() -> None:
    """For code that Dynamo is tracing."""
    if hasattr(torch._dynamo, "graph_break"):
        torch._dynamo.graph_break()


# Symbolic sizes.

# Has a compiled program assert a condition, which the compiler may then rely on.
assume: Callable[[Any], None] = _find("_check") or (lambda condition: None)


def assume_when_asked(size: torch.SymInt, typical: int) -> None:
    """A question about a size that values decide is answered for `typical`, and the program asserts that answer."""
    symbol = _find("node.expr", size)
    environment = _find("node.shape_env", size)
    if not _find("is_Symbol", symbol):
        return
    for name in ("real_tensor_prop_unbacked_vals", "unbacked_var_to_val"):  # It has been renamed.
        if symbol not in getattr(environment, name, [symbol]):
            getattr(environment, f"set_{name}")(symbol, typical)
            return


# Pytrees.

_register_node = _find("utils._pytree.register_pytree_node")
_register_named_tuple = _find("utils._pytree._register_namedtuple")
attribute_key: Any = _find("utils._pytree.GetAttrKey")


def register_node(kind: type, split: Callable[..., Any], join: Callable[..., Any], **options: Any) -> None:
    if _register_node is not None and attribute_key is not None:
        _register_node(kind, split, join, **options)


def register_named_tuple(kind: type, saved_name: str) -> None:
    if _register_named_tuple is not None:
        _register_named_tuple(kind, serialized_type_name=saved_name)


# The rest.

_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")


def may_have_hooks(module: torch.nn.Module) -> bool:
    """Its own, or those of all modules."""
    everywhere = torch.nn.modules.module
    return any(getattr(module, f"_{kind}", True) or getattr(everywhere, f"_global_{kind}", True) for kind in _HOOKS)


def _empty_on_cpu(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


# It takes a third of the time, having no arguments to parse and no dispatcher to pass.
empty_on_cpu: Callable[..., Tensor] = _find("_C._dynamo.guards._empty_strided_cpu") or _empty_on_cpu
_is_deterministic = _find("_C._get_deterministic_algorithms")


def allocations_are_watched() -> bool:
    """Whether a mode would see `torch.empty`, or torch would fill its result. Neither happens to `empty_on_cpu`."""
    return _is_deterministic is None or _function_mode_is_on is None or _function_mode_is_on() or _is_deterministic()


EXTENSION_FILE: str | None = _find("_C.__file__")  # It is linked against torch's other libraries.
