"""When a call may skip torch's dispatcher, whose two trips between Python and C++ cost more than a small kernel."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler


def keyset(*names: str) -> int:
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, names[0]))
    for name in names[1:]:
        keys = keys.add(getattr(torch.DispatchKey, name))
    return keys.raw_repr()


# Of each pair, the second is what inference mode leaves. Modes, tracers, transforms and lazy views all add keys.
_PLAIN_THREADS = {keyset("BackendSelect", "ADInplaceOrView"), keyset("BackendSelect")}
_PLAIN_TENSORS = {
    keyset(device, f"Autocast{device}", *tracking)
    for device in ("CPU", "CUDA")
    for tracking in ((f"Autograd{device}", "ADInplaceOrView"), ())
}


def nothing_intercepts(arguments: tuple[Any, ...]) -> bool:
    """Whether the dispatcher would do no more than call the operator, autograd and autocast apart."""
    if (
        torch.compiler.is_compiling()
        or torch._C._is_torch_function_mode_enabled()
        or forward_ad._current_level >= 0
        or profiler._is_profiler_enabled
        or torch._C._dispatch_tls_local_include_set().raw_repr() not in _PLAIN_THREADS
    ):
        return False
    for argument in arguments:
        kind = type(argument)
        if kind is Tensor or kind is torch.nn.Parameter:
            if torch._C._dispatch_keys(argument).raw_repr() not in _PLAIN_TENSORS:
                return False
        elif kind is not tuple and kind is not int and isinstance(argument, Tensor):
            return False
    return True
