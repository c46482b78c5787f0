"""What only the GPU backend has to get right."""

import dataclasses

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import driveops
from driveops.core import backends
from driveops.core.gpu_plan import launch
from driveops.core.operator import OPERATORS
from driveops.ops.aggregation.samples import aggregation
from tests.ops.record import all_records
from tests.support import assert_close, assert_equal, deterministic

pytestmark = pytest.mark.gpu_only

RECORDS = {record.name: record for record in all_records() if record.on_gpu}
each_record = pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
CAPTURABLE = {name: record for name, record in RECORDS.items() if not record.data_dependent}


def first_case(record):
    return next(iter(record.cases.values()))()


@each_record
@pytest.mark.sampled
def test_wide_offsets(record, device, monkeypatch):
    monkeypatch.setattr("driveops.gpu.kernel.WIDE_FROM", 0)
    arguments = record.place(record.small(3), device)
    assert_close(record.run(arguments), record.expected(arguments))
    with deterministic():
        assert_close(record.run(arguments), record.expected(arguments))


@each_record
def test_deterministic_half_gradients(record, device):
    arguments = record.place(first_case(record), device, torch.float16, mixed=True)
    with deterministic():
        assert_close(record.run(arguments), record.expected(arguments), tolerance=2**-9)


def test_f64_and_a_missing_triton_use_the_reference(device, monkeypatch):
    x = torch.ones(3, device=device)
    assert (backends.choose((x, x)), backends.choose((x, x.double()))) == ("gpu", "reference")
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    assert not backends._triton_serves.__wrapped__(torch.device("cuda"), False)


@pytest.mark.parametrize(
    ("shape", "start"),
    [((600, 9), 0), ((2**32, 2**32), 0), ((-6, -9), 0), ((6, 9), -1), ((6, 9), 100), ((6, 9), 2**63 - 1)],
)
def test_a_map_outside_the_features_is_skipped(shape, start, device, monkeypatch):
    monkeypatch.setattr(OPERATORS["deformable_aggregation"], "validate", None)  # As on a GPU.
    record = RECORDS["deformable_aggregation"]
    arguments = record.place(aggregation(), device)
    arguments["spatial_shapes"][1, 0] = 0
    expected = record.expected(arguments)
    arguments["spatial_shapes"][1, 0], arguments["level_starts"][1, 0] = torch.tensor(shape), start
    assert_close(record.run(arguments), expected)
    assert_close(record.expected(arguments), expected)


@pytest.mark.parametrize("record", CAPTURABLE.values(), ids=CAPTURABLE)
@pytest.mark.parametrize("in_order", [False, True])
def test_launch_code_reads_no_values(record, in_order, monkeypatch):
    """Meta tensors have none to read, so code that runs on them cannot stall a stream or break a graph capture."""
    from driveops.gpu.kernel import kernel

    launched = []
    monkeypatch.setattr(kernel, "start", lambda self, *_: launched.append(self))
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: in_order)

    class RunLaunchCode(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            output = func(*args, **(kwargs or {}))
            if func.namespace == "driveops":
                operator = OPERATORS[func._opname]
                if launch_code := operator.kernel("gpu"):
                    launch_code(output, *args)
            return output

    with RunLaunchCode():
        record.run(record.place(first_case(record), "meta"))
    assert launched


def test_a_launch_is_remembered_by_the_names_of_its_constants():
    from driveops.gpu.layout import _copy_transposed

    plan = launch(1, PIXELS=64, CHANNELS=32)
    to_rows, _ = _copy_transposed.describe(plan, (), {"PITCH": 0, "TO_ROWS": 1})
    to_planes, _ = _copy_transposed.describe(plan, (), {"TO_ROWS": 0, "PITCH": 1})
    assert to_rows != to_planes


def test_plans_for_a_gpu():
    image, weight = (torch.empty(shape, device="meta").half() for shape in ((1, 256, 58, 100), (256, 256, 3, 3)))
    call = (driveops.deform_conv2d, image, torch.empty(1, 18, 58, 100, device="meta"), weight, None, 1, 1)
    plan = driveops.plan(*call, platform="h100")
    assert (plan.shares, plan.blocks) == ((1,) * 91, {"PIXELS": 64, "CHANNELS": 32, "OUTPUTS": 256})
    laptop = dataclasses.replace(driveops.core.platform.PROFILES["h100"], fast_memory=101_376)
    assert driveops.plan(*call, platform=laptop).blocks["OUTPUTS"] == 128


@pytest.mark.needs_cuda
@each_record
class TestOnHardware:
    def test_large_work_is_reproducible(self, record):
        arguments = record.place(record.large(), "cuda")
        assert_close(record.run(arguments), record.expected(arguments))
        with deterministic():
            results = record.run(arguments)
            for _ in range(5):
                assert_equal(record.run(arguments), results)

    def test_graph_capture_on_a_side_stream(self, record):
        if record.data_dependent:
            pytest.skip("its sizes depend on values")
        arguments = record.with_grad(record.place(first_case(record), "cuda"))

        def step():
            output = record.function(**arguments)
            inputs = [arguments[name] for name in record.differentiable]
            return [output, *torch.autograd.grad(output, inputs, output.detach())] if inputs else [output]

        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            expected = [each.detach() for each in step()]
        with torch.cuda.graph(graph, stream=stream):
            results = step()
        graph.replay()
        assert_close(results, expected)

    def test_a_gpu_that_is_not_the_current_one(self, record):
        if torch.cuda.device_count() < 2:
            pytest.skip("needs two GPUs")
        arguments = first_case(record)
        assert_close(record.run(record.place(arguments, "cuda:1")), record.run(arguments))
