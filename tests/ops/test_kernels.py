"""What holds for every operator's kernels."""

import pytest
import torch

import driveops
from driveops.core import backends, settings
from tests.ops.record import all_records, as_list, each_differentiable, each_record
from tests.support import DTYPES, assert_close, assert_equal, deterministic, threads

RECORDS = all_records()
each_case = pytest.mark.parametrize(
    ("record", "make"),
    [pytest.param(each, make, id=f"{each.name}-{name}") for each in RECORDS for name, make in each.cases.items()],
)
# Most of a test's time is compiling, and the two half types differ only in their loads and stores.
each_dtype = pytest.mark.parametrize(
    "dtype",
    [pytest.param(each, marks=pytest.mark.sampled) if each is torch.bfloat16 else each for each in DTYPES],
    ids=str,
)


def spare_the_interpreter(record, make, dtype=torch.float32):
    """It takes seconds a launch, so only a record's first case runs there in every dtype."""
    if settings.current().backend == "interpreter":
        is_first, is_slow = make is next(iter(record.cases.values())), make in map(record.cases.get, record.cpu_cases)
        if is_slow or not (is_first or dtype is torch.float32):
            pytest.skip("too slow in the interpreter")


def assert_matches_reference(record, arguments, **options):
    results, expected = record.run(arguments, **options), record.expected(arguments, **options)
    assert_close(results, expected)
    if record.exact:
        assert_equal(results[0], expected[0])


@each_record
def test_the_declared_kernels_exist(record, device):
    backend = backends.choose((probe := torch.empty(0, device=device),))
    assert backend != "reference"
    for operator in (record.entry.main, *record.entry.helpers):
        for each in filter(None, (operator, operator.backward)):
            assert (each.kernel(backend) is None) == (each.backend_for(probe) == "reference")


@each_case
@each_dtype
def test_matches_reference(record, make, dtype, device):
    spare_the_interpreter(record, make, dtype)
    assert_matches_reference(record, record.place(make(), device, dtype, mixed=dtype.itemsize == 2))


@pytest.mark.parametrize("record", [each for each in RECORDS if each.coordinates], ids=lambda record: record.name)
def test_coordinates_may_be_half_too(record, device):
    assert_matches_reference(record, record.place(record.small(3), device, torch.float16))


@each_case
def test_writes_all_of_its_outputs_and_none_of_its_inputs(record, make, device):
    spare_the_interpreter(record, make)
    arguments = record.place(make(), device)
    tensors = [value for value in arguments.values() if isinstance(value, torch.Tensor)]
    before = [tensor.clone() for tensor in tensors]
    with deterministic():
        results = record.run(arguments)
    assert_close(results, record.expected(arguments))
    assert_equal(tensors, before)


def reversed_axes(tensor):
    order = tuple(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def second_axis_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 2 else tensor


def with_gaps(tensor):
    """Inside a larger tensor that is full of poison."""
    poison = torch.nan if tensor.is_floating_point() else 2**30
    larger = tensor.new_full([2 * size + 1 for size in tensor.shape], poison)
    return larger[(slice(1, None, 2),) * tensor.dim()].copy_(tensor)


def expanded(tensor):
    return tensor[:1].expand_as(tensor) if tensor.is_floating_point() and tensor.dim() else tensor


@each_record
@pytest.mark.parametrize("restride", [reversed_axes, second_axis_last, with_gaps, expanded])
@pytest.mark.sampled(gpu_only=True)
def test_any_strides(record, restride, device):
    arguments = record.place(next(iter(record.cases.values()))(), device)
    arguments = {name: restride(value) if torch.is_tensor(value) else value for name, value in arguments.items()}
    assert_matches_reference(record, arguments, restride=restride)


@each_record
def test_nothing_to_do(record, device):
    for make in record.empties:
        arguments = record.place(make(), device)
        with deterministic():
            assert_matches_reference(record, arguments)
        assert_matches_reference(record, arguments)


@each_differentiable
def test_each_gradient_alone(record, device):
    arguments = record.place(record.small(3), device)
    for name in record.differentiable:
        assert_matches_reference(record, arguments, wanted=(name,))


@each_record
def test_same_bits_for_any_thread_count(record):
    arguments = record.large()
    with threads(1):
        results = record.run(arguments)
    assert_close(results, record.expected(arguments))
    for count in (2, 3, 8):
        with threads(count):
            assert not record.planned or len(driveops.plan(record.function, **arguments).shares) > 1
            assert_equal(record.run(arguments), results)


@each_record
@pytest.mark.sampled(gpu_only=True)
def test_autocast(record, device):
    """Coordinates must keep all the precision of f32, in training and in evaluation."""
    arguments = record.place(record.small(3), device)
    cast = record.place(arguments, device, torch.float16, mixed=True) if record.autocasts else arguments
    expected = as_list(record.function(**cast))
    with torch.autocast(device.type, torch.float16):
        trained = record.run(arguments)
        with torch.inference_mode():
            assert_equal(as_list(record.function(**arguments)), expected)
    assert_equal(trained[: len(expected)], expected)
    assert all(gradient.dtype is torch.float32 for gradient in trained[len(expected) :])
