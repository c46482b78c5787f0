"""What is kept from one call for the next belongs to no mode or transform, and shares no memory with the caller."""

import functools
import gc

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import driveops
from driveops.ops.sparse.samples import sites
from tests.ops.record import all_records, each_record
from tests.support import AsModule, assert_close, assert_equal


def under_grad(function, tensor):
    torch.func.grad(lambda each: function(each).sum())(tensor)


def under_fake_tensors(function, tensor):
    shapes = torch.fx.experimental.symbolic_shapes.ShapeEnv()
    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=shapes) as mode:
        function(mode.from_tensor(tensor, static_shapes=True))


def in_inference(compiler):
    def run(function, tensor):
        with torch.inference_mode():
            compiler(function)(tensor)

    return run


FIRST_CALLS = {
    "inference": in_inference(lambda function: function),
    "compiled inference": in_inference(functools.partial(torch.compile, backend="aot_eager", fullgraph=True)),
    "grad": under_grad,
    "jvp": lambda function, tensor: torch.func.jvp(function, (tensor,), (tensor,)),
    "vmap": lambda function, tensor: torch.vmap(function)(tensor[None]),
    "functionalize": lambda function, tensor: torch.func.functionalize(function)(tensor),
    "fake tensors": under_fake_tensors,
    "make_fx": lambda function, tensor: make_fx(function)(tensor),
    "export": lambda function, tensor: torch.export.export(AsModule(function), (tensor,)),
}


def sparse_network():
    """Takes a weight. It keeps one sparse tensor, and with that its maps."""
    x = driveops.SparseTensor(**sites(40, 3))

    def network(weight):
        down = driveops.sparse_conv3d(driveops.submanifold_conv3d(x, weight), weight, stride=2, padding=1)
        return driveops.sparse_inverse_conv3d(driveops.submanifold_conv3d(down, weight), weight).features

    return network


def value_and_gradient(function, tensor):
    output = function(tensor := tensor.clone().requires_grad_())
    return output, *torch.autograd.grad(output.square().sum(), tensor)


@pytest.mark.parametrize("first_call", FIRST_CALLS.values(), ids=FIRST_CALLS)
def test_a_sparse_tensor_trains_after(first_call):
    weight, networks = torch.randn(3, 3, 3, 3, 3), []
    for _ in range(2):
        torch.manual_seed(1)
        networks.append(sparse_network())
    first_call(networks[0], weight)
    assert_equal(*[value_and_gradient(network, weight) for network in networks])


def forget_everything():
    for each in gc.get_objects():
        if type(each) is functools._lru_cache_wrapper and each.__module__.startswith("driveops.ops"):
            each.cache_clear()


@pytest.mark.parametrize("first_call", ["inference", "grad", "functionalize", "fake tensors"])
def test_an_operator_trains_after(first_call):
    forget_everything()
    for record in [each for each in all_records() if each.differentiable]:
        arguments, name = record.small(3), record.differentiable[0]
        function, tensors = record.of_tensors(arguments)
        FIRST_CALLS[first_call](lambda value: function(tensors | {name: value})[0], tensors[name])  # noqa: B023
        assert_close(record.run(arguments), record.expected(arguments))


@each_record
def test_no_output_shares_memory_with_an_input_or_a_later_output(record):
    function, tensors = record.of_tensors(record.small(3))
    expected = [each.clone() for each in function(tensors)]
    for output in function(tensors):
        output.fill_(1)
    assert_equal(function(tensors), expected)


def test_editing_cells_changes_no_sparse_tensor():
    arguments, weight = sites(40, 3), torch.randn(3, 3, 3, 3, 3)
    x = driveops.SparseTensor(**arguments)

    def outputs():
        down = driveops.sparse_conv3d(x, weight, stride=2)
        return x.cells, down.cells, down.dense(), driveops.sparse_inverse_conv3d(down, weight).dense()

    expected = [each.clone() for each in outputs()]
    for cells in (arguments["cells"], *outputs()[:2]):
        cells.zero_()
    assert_equal(outputs(), expected)


def test_bev_groups_keep_their_own_tensors_and_outlive_inference():
    cells, rows = torch.tensor([[0, 0, 0], [1, 0, 0], [1, 0, 0]]), torch.tensor([1, 0, 1])
    with torch.inference_mode():
        groups = driveops.bev_groups(cells, (2, 1, 1), rows=rows)
    cells.zero_()
    rows.zero_()
    output, gradient = value_and_gradient(lambda each: driveops.bev_pool(each, groups), torch.tensor([[1.0], [10.0]]))
    assert (output.flatten().tolist(), gradient.flatten().tolist()) == ([10, 11], [22, 42])


def view_made_without_grad(base):
    with torch.no_grad():
        return base[:2]


def made_in_inference(base):
    with torch.inference_mode():
        return base.clone()


@pytest.mark.parametrize("function", [driveops.add_relu_, torch.ops.driveops.add_relu_], ids=["public", "direct"])
@pytest.mark.parametrize(
    "make_target",
    [
        pytest.param(lambda base: base.detach().requires_grad_(), id="leaf"),
        pytest.param(lambda base: base.detach().requires_grad_()[:2], id="view of a leaf"),
        pytest.param(lambda base: base.chunk(2)[0], id="chunk"),
        pytest.param(lambda base: base.unbind()[1], id="unbind"),
        pytest.param(lambda base: base[:1].expand(2, 3), id="expanded"),
        pytest.param(lambda base: base.flatten().unfold(0, 3, 1), id="overlapping windows"),
        view_made_without_grad,
        made_in_inference,
    ],
)
def test_an_in_place_operator_refuses_before_it_writes(function, make_target):
    target = make_target(torch.randn(4, 3, requires_grad=True) * 1)
    before = target.detach().clone()
    with pytest.raises((RuntimeError, ValueError)):
        function(target, torch.ones(3, requires_grad=True))
    assert_equal(target, before)
