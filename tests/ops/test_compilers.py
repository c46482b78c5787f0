"""Every operator gives eager's values and gradients under each of torch's compilers and tracers, at changing sizes."""

import io
import re

import pytest
import torch
from torch._dynamo import convert_frame
from torch._dynamo.decorators import mark_unbacked

from tests.ops.record import each_record, each_record_with, tensors_of
from tests.support import AsModule, assert_close, slow

SIZES = (3, 2, 4, 1)
NEVER_TRACED = re.compile(r"numba|llvmlite|driveops/(cpu|gpu)/|driveops/ops/.*/(cpu|gpu|reference|plan)")


@pytest.fixture(autouse=True)
def _nothing_compiled_yet():
    torch.compiler.reset()


def compiled(record, **options):
    """Inductor only calls an operator, and takes seconds more. The tests of whole models use it."""
    return torch.compile(lambda **named: record.function(**named), backend="aot_eager", **options)


def assert_as_eager(record, function, arguments):
    assert_close(record.run(arguments, function=function), record.run(arguments))


@each_record
@pytest.mark.parametrize("fullgraph", [pytest.param(False, id="default"), slow(True, id="fullgraph")])
def test_compiles(record, fullgraph):
    function = compiled(record, fullgraph=fullgraph)
    for size in SIZES[:3]:
        assert_as_eager(record, function, record.small(size))
    traced = [code().co_filename for code in convert_frame.input_codes.seen if code()]
    assert traced
    assert not list(filter(NEVER_TRACED.search, traced))


@each_record
def test_compiles_once_for_all_sizes(record):
    function = compiled(record, fullgraph=True, dynamic=True)
    with torch.fx.experimental._config.patch(use_duck_shape=False):
        for size, stance in ((3, "default"), (4, "fail_on_recompile")):
            with torch.compiler.set_stance(stance):
                assert_as_eager(record, function, record.small(size))


@each_record
@pytest.mark.sampled
def test_compiles_for_sizes_that_values_decide(record):
    """As after a mask or a voxelization: the compiler has no example of them, and does not know which are equal."""
    other, function = tensors_of(record.small(2)), compiled(record, fullgraph=True)

    def with_unknown_sizes(**arguments):
        for name, tensor in tensors_of(arguments).items():
            mark_unbacked(tensor, [axis for axis, size in enumerate(tensor.shape) if size != other[name].shape[axis]])
        return function(**arguments)

    for size in (3, 4):
        assert_as_eager(record, with_unknown_sizes, record.small(size))


# Windows and the settings of losses are left out: like a weight's shape, they are constants of a network.
WINDOWS = ("kernel_size", "stride", "padding", "dilation", "offset_scale", "alpha", "beta", "gamma")


def numbers_of(record):
    arguments = record.small(3)
    numbers = [name for name, value in arguments.items() if type(value) in (int, float, tuple) and name not in WINDOWS]
    return numbers + [name for name in ("max_voxels",) if name in arguments]


def grown(value, step):
    if isinstance(value, tuple):
        return tuple(grown(each, step) for each in value)
    return value * (1 + step / 16) if isinstance(value, float) else (value or 1) + step


@each_record_with(lambda record: record.is_public and numbers_of(record))
@pytest.mark.parametrize("fullgraph", [slow(False, id="default"), pytest.param(True, id="fullgraph")])
@pytest.mark.sampled
def test_numbers_may_change_at_every_call(record, fullgraph):
    function = compiled(record, fullgraph=fullgraph)
    for step in range(6):
        arguments = record.small(3)
        arguments |= {name: grown(arguments[name], step) for name in numbers_of(record)}
        with torch.compiler.set_stance("fail_on_recompile" if step > 3 else "default"):
            assert_as_eager(record, function, arguments)


@each_record
@pytest.mark.sampled
def test_exports(record):
    function, tensors = record.of_tensors(record.small(3))
    shapes = {name: [torch.export.Dim.AUTO] * tensor.dim() for name, tensor in tensors.items()}
    program = torch.export.export(AsModule(function), (tensors,), dynamic_shapes=((shapes,),))
    assert "torch.ops.driveops." in str(program.graph)
    torch.export.save(program, file := io.BytesIO())
    loaded = torch.export.load(file).module()
    for size in SIZES[:3]:
        assert_as_eager(record, lambda **arguments: loaded(tensors_of(arguments)), record.small(size))


@each_record
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*deprecated")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no torch.jit.trace")
@pytest.mark.sampled
def test_a_jit_trace_follows_the_sizes(record):
    arguments = record.small(3)
    if "size" in arguments:
        arguments["size"] = None
    function, tensors = record.of_tensors(arguments)
    torch.jit.save(torch.jit.trace(function, (tensors,)), file := io.BytesIO())
    traced = torch.jit.load(io.BytesIO(file.getvalue()))
    for size in SIZES:
        assert_as_eager(record, lambda **named: traced(tensors_of(named)), arguments | tensors_of(record.small(size)))
