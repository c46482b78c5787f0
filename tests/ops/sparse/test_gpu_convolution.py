"""Each form of the GPU's convolution, on plain tables."""

import dataclasses

import pytest
import torch

import driveops
from driveops.core.platform import PROFILES
from driveops.core.trial import Source
from driveops.ops.sparse import gpu_plan, gpu_trials, op, ordering
from driveops.ops.sparse.gpu_plan import Columns, Tiles
from tests.support import assert_close, assert_equal, deterministic, slow

pytestmark = pytest.mark.gpu_only

OPERATORS = (
    "sparse_conv",
    "sparse_conv_backward",
    "sparse_ordered_conv",
    "sparse_ordered_conv_backward",
    "sparse_fused_conv",
)
SMALL_COLUMNS = Columns(chunk_bytes=2**14)


@pytest.fixture
def offer(monkeypatch):
    def only(choice):
        for name in OPERATORS:
            monkeypatch.setattr(gpu_trials, name, getattr(gpu_trials, name)._replace(candidates=lambda *_: [choice]))

    return only


def make_layer(device, sites, taps, channels, outputs, dtype=torch.float32):
    rows = sites - 5
    tensors = torch.randn(rows, channels), torch.randn(taps, channels, outputs), torch.randn(outputs)
    return *[each.to(device, dtype) for each in tensors], gpu_trials._table(Source(1), sites, rows, taps).to(device)


def with_gradients(function, *arguments):
    *tensors, table = arguments
    tensors = [each.detach().requires_grad_() for each in tensors]
    output = function(*tensors, table)
    grad = torch.arange(output.numel()).sin().view(output.shape).to(output)
    return output, *torch.autograd.grad(output, tensors, grad)


def assert_as_the_reference(function, arguments):
    with deterministic():
        results = with_gradients(function, *arguments)
    with driveops.backend("reference"):
        assert_close(results, with_gradients(op.CONVOLUTION.call, *arguments))


@pytest.mark.parametrize("choice", [Tiles(64), Tiles(128), SMALL_COLUMNS], ids=repr)
@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [
        ((150, 3, 136, 132), torch.float16),
        ((150, 8, 5, 24), torch.float32),
        slow((150, 27, 4, 5), torch.bfloat16),
        slow((150, 1, 24, 70), torch.float32),
    ],
    ids=str,
)
def test_each_candidate(device, offer, choice, sizes, dtype):
    offer(choice)
    assert_as_the_reference(op.convolve, make_layer(device, *sizes, dtype))


@pytest.mark.parametrize("choice", [Tiles(64), SMALL_COLUMNS], ids=repr)
class TestEitherForm:
    def test_any_table_with_no_ordering(self, device, offer, choice):
        offer(choice)
        features, weight, bias, table = make_layer(device, 90, 4, 6, 3)
        table[::7, 1] = len(features)
        table[::5, 2] = -9
        strided = [each.mT.contiguous().mT for each in (features, weight, table)]
        assert_as_the_reference(torch.ops.driveops.sparse_conv, (*strided[:2], bias, strided[2]))

    @pytest.mark.parametrize("taps", [33, slow(125)])
    def test_more_taps_than_an_integer_has_bits(self, device, offer, choice, taps):
        offer(choice)
        assert_as_the_reference(op.convolve, make_layer(device, 40, taps, 4, 4))

    @pytest.mark.parametrize("sizes", [(9, 0, 3, 3), (9, 2, 0, 3), (9, 2, 3, 0), (5, 2, 3, 3)], ids=str)
    def test_no_taps_channels_or_rows(self, device, offer, choice, sizes):
        offer(choice)
        assert_as_the_reference(op.convolve, make_layer(device, *sizes))

    def test_an_epilogue(self, device, offer, choice):
        offer(choice)
        features, weight, bias, table = make_layer(device, 90, 4, 6, 19)
        residual = torch.randn(19, 90, device=device).T
        residual[::9, 1] = torch.nan
        order = torch.randperm(90, device=device)
        output = torch.ops.driveops.sparse_fused_conv(features, weight, bias, table, order, residual, True)
        gathered = features[table.clamp(min=0)] * (table >= 0)[..., None]
        assert_close(output, (torch.einsum("mkc,kco->mo", gathered, weight) + bias + residual).relu())

    def test_an_infinite_weight_spoils_no_more_than_in_the_reference(self, device, offer, choice):
        offer(choice)
        features, weight, bias, table = make_layer(device, 150, 4, 3, 3)
        weight[1, 0, 0] = torch.inf
        output = op.convolve(features, weight, bias, table)
        with driveops.backend("reference"):
            expected = op.convolve(features, weight, bias, table)
        assert_close(output[~expected.isnan()], expected[~expected.isnan()])


def test_a_weight_gradient_of_several_chunks_with_many_tiles_each(device, offer, monkeypatch):
    offer(Tiles(64))
    monkeypatch.setattr(gpu_plan, "_LEAST_SITES_PER_CHUNK", 540)  # Two chunks, of 35 and 34 tiles of 16.
    assert_as_the_reference(op.convolve, make_layer(device, 1100, 1, 3, 3))


def test_columns_sum_the_weight_gradient_in_f32(device, offer):
    """The first chunk's sum is beyond f16, and the second takes it back."""
    offer(Columns(chunk_bytes=1))  # Eight sites.
    features = torch.full((16, 1), 100.0, device=device).half()
    weight = torch.ones(1, 1, 1, device=device).half().requires_grad_()
    grad = torch.tensor([100.0] * 8 + [-100.0] * 7 + [-99.0], device=device).half()[:, None]
    output = op.convolve(features, weight, None, torch.arange(16, device=device).int()[:, None])
    assert torch.autograd.grad(output, weight, grad)[0].item() == 100


def test_no_bit_of_a_result_depends_on_the_order(device, offer):
    offer(Tiles(64))
    layer = make_layer(device, 150, 8, 4, 4)
    shuffled = torch.ops.driveops.sparse_ordered_conv(*layer, torch.randperm(150, device=device), None, None)
    assert_equal(op.convolve(*layer), shuffled)
    assert_equal(op.CONVOLUTION.call(*layer), shuffled)


def test_sites_out_of_range_in_an_order_are_skipped(device, offer):
    offer(Tiles(64))
    layer = make_layer(device, 20, 2, 4, 4)
    order = torch.tensor([*range(17), -1, 20, 2**31 - 1], device=device)
    output = torch.ops.driveops.sparse_ordered_conv(*layer, order, None, None)
    assert_equal(output[:17], op.CONVOLUTION.call(*layer)[:17])


def test_the_order_by_hand(device):
    table = torch.tensor([[3, -1], [-1, -1], [0, 1], [-1, 0], [2, -1]], device=device).int()
    assert ordering.ORDER.call(table).tolist() == [2, 3, 0, 4, 1]


@pytest.mark.parametrize("taps", [27, 31, 32, 125])
def test_the_order_is_the_reference_s(device, taps):
    table = torch.randint(-9, 2, (100, taps), device=device).int()
    assert_equal(ordering.ORDER.call(table), ordering.ORDER.reference(table))


@pytest.mark.parametrize(
    ("capability", "dtype", "width", "first"),
    [
        (90, torch.float16, 128, Tiles),
        (90, torch.float32, 128, Columns),
        (90, torch.float32, 32, Tiles),
        (75, torch.float16, 32, Columns),
        (75, torch.float16, 16, Tiles),
        (0, torch.bfloat16, 64, Tiles),
    ],
)
def test_both_forms_are_always_offered(capability, dtype, width, first):
    platform = dataclasses.replace(PROFILES["h100"], capability=capability)
    weight = torch.empty(27, width, width, dtype=dtype, device="meta")
    offered = [type(each) for each in gpu_plan.candidates(platform, weight[0], weight)]
    assert offered[0] is first
    assert set(offered) == {Tiles, Columns}


@pytest.mark.parametrize("width", [16, 32, 64, 128])
def test_no_plan_is_one_that_races_on_a_b200(width):
    platform = dataclasses.replace(PROFILES["h100"], capability=100)
    weight = torch.empty(27, width, width, dtype=torch.float16, device="meta")
    backward, _ = gpu_plan.weight_gradient(platform, Tiles(64), weight[0], weight[0], 27)
    for plan in (gpu_plan.convolve(platform, Tiles(64), weight, 1000), backward):
        assert plan.stages > 3
        assert plan.warps == 2 or plan.blocks["OUTPUTS"] > 32
