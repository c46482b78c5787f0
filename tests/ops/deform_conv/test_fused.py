"""The convolution with a residual and a ReLU, against torchvision's followed by torch's own operations."""

import copy
import math

import onnxruntime
import pytest
import torch
import torchvision

from driveops.cpu import matmul, packing
from driveops.ops.deform_conv import plan, samples
from driveops.ops.deform_conv.fused import deform_conv2d_fused, packed_weight
from driveops.ops.deform_conv.samples import channels_last, convolution
from tests.ops.deform_conv.records import RECORDS
from tests.support import AsModule, assert_close, assert_equal, candidate, slow, threads

CONVOLUTION = RECORDS[0]
CASES = {
    "plain": lambda: convolution((2, 5, 3, 4), 35, kernel=(1, 2)),
    "groups": lambda: convolution((2, 6, 3, 4), 4, groups=2, offset_groups=3, kernel=(2, 1), biased=False),
    "depthwise": lambda: convolution((2, 6, 3, 4), 6, groups=6, kernel=(1, 2)),
}


def with_residual(arguments):
    """Its strides are those of neither memory format."""
    batch, _, height, width = arguments["offset"].shape
    residual = torch.randn(batch, len(arguments["weight"]), width, height).mT
    return arguments | {"padding": (1, 1), "residual": residual, "relu": True}


def expected(residual, relu, **arguments):
    wide = {name: each.cpu().double() if torch.is_tensor(each) else each for name, each in arguments.items()}
    output = torchvision.ops.deform_conv2d(**wide)
    if residual is not None:
        output = output + residual.cpu()
    return (output.relu() if relu else output).to(arguments["input"].dtype)


@pytest.mark.parametrize("dtype", [torch.float32, slow(torch.float16), slow(torch.bfloat16)], ids=str)
@pytest.mark.parametrize("layout", [dict, channels_last], ids=["planes", "channels-last"])
@pytest.mark.parametrize("case", ["plain", slow("groups"), "depthwise"])
def test_every_candidate_matches_and_keeps_nan(case, layout, dtype, device):
    arguments = layout(with_residual(CASES[case]()))
    arguments["residual"][0, 1, 2, 3] = math.nan
    arguments = CONVOLUTION.place(arguments, device, dtype)
    for number in range(2):
        with candidate(number):
            assert_close(deform_conv2d_fused(**arguments), expected(**arguments))


@pytest.mark.parametrize("left_out", [{"residual": None}, {"relu": False}], ids=["only ReLU", "only residual"])
def test_each_part_alone(left_out, device):
    arguments = CONVOLUTION.place(with_residual(CASES["plain"]()) | left_out, device)
    for number in range(2):
        with candidate(number):
            assert_close(deform_conv2d_fused(**arguments), expected(**arguments))


def test_without_input_channels_it_finishes_the_bias(device):
    arguments = CONVOLUTION.place(with_residual(convolution((2, 0, 3, 3), 3)), device)
    assert_close(deform_conv2d_fused(**arguments), (arguments["bias"][:, None, None] + arguments["residual"]).relu())


@pytest.mark.parametrize("layout", [dict, channels_last], ids=["planes", "channels-last"])
def test_tiles_that_straddle_images_give_the_same_bits_on_any_threads(layout):
    arguments = layout(with_residual(convolution((3, 4, 13, 70), 50)))
    results = []
    for count in (1, 3):
        with threads(count):
            results.append(deform_conv2d_fused(**arguments))
    assert_close(results[0], expected(**arguments))
    assert_equal(*results)


@pytest.mark.parametrize("layout", [dict, channels_last], ids=["planes", "channels-last"])
@pytest.mark.parametrize("groups", [1, 6], ids=["plain", "depthwise"])
def test_a_batch_that_is_taken_in_parts_gives_the_same_bits(groups, layout, monkeypatch):
    arguments = layout(with_residual(convolution((5, 6, 3, 4), 6, groups)))
    whole = deform_conv2d_fused(**arguments)
    monkeypatch.setattr(plan, "_COPIED_BYTES_PER_CORE", arguments["input"][:2].nbytes)
    monkeypatch.setattr("driveops.ops.deform_conv.cpu.for_convolution", plan.for_convolution.__wrapped__)
    assert_equal(deform_conv2d_fused(**arguments), whole)


@pytest.mark.parametrize("case", samples.DEFORM_CONV2D.cases)
def test_a_packed_weight_is_read_in_place_for_the_same_bits(case, monkeypatch):
    arguments = samples.DEFORM_CONV2D.cases[case]()
    plain = deform_conv2d_fused(**arguments)
    monkeypatch.delattr(packing, "pack_panels")
    assert_equal(deform_conv2d_fused(**arguments | {"weight": packed_weight(arguments["weight"])}), plain)


def test_a_packed_weight_may_be_edited_and_copied():
    arguments = with_residual(CASES["plain"]())
    arguments["weight"] = packed_weight(arguments["weight"])
    deform_conv2d_fused(**arguments)
    arguments["weight"].data.normal_()
    weight = arguments["weight"]
    # A clone keeps the order of the axes, but has no room for the last panel.
    for each in (weight, copy.deepcopy(weight), weight.clone(), weight[:1, :, :1, :1].expand(weight.shape)):
        arguments["weight"] = each
        assert_close(deform_conv2d_fused(**arguments), expected(**arguments))


def test_only_rows_with_room_for_the_last_panel_are_read_in_place():
    rows = torch.zeros(40, 3)
    assert matmul.can_read_in_place(rows[:2])
    assert not matmul.can_read_in_place(rows[-2:])
    assert not matmul.can_read_in_place(rows[:2].T)
    assert not matmul.can_read_in_place(rows.half()[:2])


def test_steps_along_a_row_that_f32_cannot_count():
    step = 2**25 + 1
    ones = torch.ones(1, 1, 1, 1)
    image = torch.tensor([3.0, 5, 7]).view(1, 1, 1, 3)
    output = deform_conv2d_fused(image, torch.zeros(1, 2, 1, 2), ones, None, (1, step), (0, 0, step - 1, 0))
    assert output.flatten().tolist() == [0, 5]


def test_gradients():
    arguments = with_residual(CASES["groups"]())
    inputs = [arguments[name].requires_grad_() for name in ("input", "offset", "weight", "mask", "residual")]
    results = [torch.autograd.grad(function(**arguments).sum(), inputs) for function in (deform_conv2d_fused, expected)]
    assert_close(*results)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda residual: residual[:1], ValueError, "residual must have shape"),
        (torch.Tensor.double, TypeError, "residual must have dtype"),
        (torch.Tensor.tolist, TypeError, "residual must be"),
    ],
)
def test_a_bad_residual(change, error, message):
    arguments = with_residual(CASES["plain"]())
    with pytest.raises(error, match=message):
        deform_conv2d_fused(**arguments | {"residual": change(arguments["residual"])})


def test_autocast():
    arguments = with_residual(CASES["plain"]())
    lowered = {name: arguments[name].bfloat16() for name in ("input", "weight", "bias", "residual")}
    arguments["weight"] = packed_weight(arguments["weight"])
    with torch.autocast("cpu", torch.bfloat16):
        output = deform_conv2d_fused(**arguments)
    assert_close(output, expected(**arguments | lowered))


@pytest.mark.parametrize("backend", ["aot_eager", slow("inductor")])
def test_compiles_for_changing_sizes(backend):
    compiled = torch.compile(deform_conv2d_fused, backend=backend, fullgraph=True)
    for height in (3, 5):
        arguments = channels_last(with_residual(convolution((2, 5, height, 4), 7)))
        arguments["weight"] = packed_weight(arguments["weight"])
        assert_close(compiled(**arguments), expected(**arguments))


@pytest.mark.slow
def test_onnxruntime_agrees():
    arguments = with_residual(CASES["groups"]())
    arguments["weight"] = packed_weight(arguments["weight"])
    fed = {name: arguments[name].contiguous() for name in ("input", "offset", "residual")}
    model = AsModule(lambda *tensors: deform_conv2d_fused(**arguments | dict(zip(fed, tensors, strict=True)))).eval()
    exported = torch.onnx.export(model, tuple(fed.values()), dynamo=True, verbose=False).model_proto
    assert "DeformConv" in {node.op_type for node in exported.graph.node}
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    feeds = {each.name: tensor.numpy() for each, tensor in zip(session.get_inputs(), fed.values(), strict=True)}
    assert_close(torch.from_numpy(session.run(None, feeds)[0]), expected(**arguments))
