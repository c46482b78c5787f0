"""Whether an image may be channels-last, or meets code that counts on its being contiguous."""

from torch import nn

from driveops.compat.inference.flow import Step
from driveops.compat.inference.layers import OfImages, Sparse

_NEED_THE_STRIDES = frozenset(
    {"view", "view_as", "view_as_complex", "as_strided", "as_strided_", "resize_", "resize_as_", "set_", "stride"}
    | {"is_contiguous", "data_ptr", "storage", "untyped_storage", "numpy", "__array__", "__dlpack__"}
)
_VIEW_OR_COPY = ("reshape", "reshape_as", "flatten", "ravel", "contiguous")  # The strides decide which.
_FORGET_THE_STRIDES = frozenset(
    {"contiguous", "linear", "matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "layer_norm"}
    | {"item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
)


def may_be_channels_last(image: Step) -> bool:
    """Any function not known to forget a layout may pass it on. What escapes, or has no user that was seen, may be
    viewed or given to a compiled extension."""
    if not image.is_contiguous:
        return True
    waiting = [image]
    seen = {image}
    while waiting:
        step = waiting.pop()
        if step.escapes or not step.users or _needs_its_strides(step):
            return False
        further = {user for user in step.users if not _forgets(user)} - seen
        seen |= further
        waiting += further
    return True


def _needs_its_strides(step: Step) -> bool:
    if any(user.function in _NEED_THE_STRIDES for user in step.users):
        return True
    # An edit of a tensor shows in its view, and one of the view in the tensor. Neither would show in a copy.
    views = [user for user in step.users if user.function in _VIEW_OR_COPY]
    is_edited = any(user.is_in_place for each in (step, *views) for user in each.users)
    return bool(views) and len(step.users) > 1 and is_edited


def _forgets(step: Step) -> bool:
    return isinstance(step.module, (OfImages, Sparse, nn.Linear)) or step.function in _FORGET_THE_STRIDES
