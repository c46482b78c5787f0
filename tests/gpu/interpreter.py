"""Triton's interpreter, made to treat bf16 as a GPU does and to refuse any access outside the launch's tensors."""

import dataclasses
import os

import numpy as np
import torch


def install():
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime import interpreter

    _mend_bf16(interpreter)
    _mend_comparisons(interpreter)
    _check_addresses(interpreter)
    _speed_up(interpreter)


def _mend_comparisons(interpreter):
    """It labels their results with the operands' type, so that a broadcast turns a flag into a float."""
    import triton.language as tl

    operate = interpreter.InterpreterBuilder.binary_op

    def labelled(self, *operands):
        result = operate(self, *operands)
        return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    interpreter.InterpreterBuilder.binary_op = labelled


def _speed_up(interpreter):
    """Most of its time goes on overflow checks that only a debug build reports, and on patching Triton at each call."""
    builder, call = interpreter.interpreter_builder, interpreter.InterpretedFunction.__call__
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)

    def call_without_patching(self, *arguments, **named):
        if self.fn.__module__.startswith("driveops."):  # The launch has already patched all that these use.
            return self.rewrite()(*arguments, **named)
        return call(self, *arguments, **named)

    interpreter.InterpretedFunction.__call__ = call_without_patching


def _mend_bf16(interpreter):
    """It keeps bf16 as integers, truncates when it converts to them, and multiplies their bit patterns."""
    import triton.language as tl

    builder = interpreter.InterpreterBuilder
    convert = interpreter._convert_float

    def exact_convert(values, source, wanted, rounding):
        if (source, wanted) == (tl.float32, tl.bfloat16):
            return torch.tensor(values).bfloat16().view(torch.uint16).numpy()
        if (source, wanted) == (tl.bfloat16, tl.float32):
            return values.astype(np.uint32) << 16
        return convert(values, source, wanted, rounding)

    def widened_dot(self, a, b, total, *_):
        """In f64, since some BLAS kernels round a row by where it stands, which matrix units do not."""
        left, right = (self.cast_impl(each, tl.float32).data.astype(np.float64) for each in (a, b))
        return interpreter.TensorHandle((left @ right + total.data).astype(total.data.dtype), total.dtype.scalar)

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
