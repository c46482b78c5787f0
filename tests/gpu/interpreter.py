"""Triton's interpreter, made to treat bf16 as a GPU does and to refuse any access outside the launch's tensors."""

import os

import numpy as np
import torch


def install():
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime import interpreter

    _mend_bf16(interpreter)
    _check_addresses(interpreter)


def _mend_bf16(interpreter):
    """It keeps bf16 as integers, truncates when it converts to them, and multiplies their bit patterns."""
    import triton.language as tl

    builder = interpreter.InterpreterBuilder
    convert, dot = interpreter._convert_float, builder.create_dot

    def exact_convert(values, source, wanted, rounding):
        if (source, wanted) == (tl.float32, tl.bfloat16):
            return torch.tensor(values).bfloat16().view(torch.uint16).numpy()
        if (source, wanted) == (tl.bfloat16, tl.float32):
            return values.astype(np.uint32) << 16
        return convert(values, source, wanted, rounding)

    def widened_dot(self, a, b, *rest):
        return dot(self, self.cast_impl(a, tl.float32), self.cast_impl(b, tl.float32), *rest)

    interpreter._convert_float, builder.create_dot = exact_convert, widened_dot


def _check_addresses(interpreter):
    from driveops.gpu.kernel import kernel

    spans, start = [], kernel.start

    def start_with_spans(self, grid, arguments, options):
        spans[:] = [_span(each) for each in arguments if torch.is_tensor(each) and each.numel()]
        start(self, grid, arguments, options)

    def checked(method, pointers_at, mask_at):
        def access(self, *arguments):
            addresses, wanted = np.broadcast_arrays(arguments[pointers_at].data, arguments[mask_at].data)
            addresses = addresses[wanted.astype(bool)]
            if addresses.size:
                first, last = int(addresses.min()), int(addresses.max())
                assert any(low <= first and last < high for low, high in spans), "an access outside the tensors"
            return method(self, *arguments)

        return access

    builder, kernel.start = interpreter.InterpreterBuilder, start_with_spans
    builder.create_masked_load = checked(builder.create_masked_load, 0, 1)
    builder.create_masked_store = checked(builder.create_masked_store, 0, 2)
    builder.create_atomic_rmw = checked(builder.create_atomic_rmw, 1, 3)


def _span(tensor):
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize
