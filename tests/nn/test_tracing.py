"""The dense modules, and the functions that have no record, under torch's compilers and tracers."""

import io

import pytest
import torch
from torch.utils import _pytree as pytree

import driveops
from driveops import nn
from tests.support import AsModule, assert_close

GRID = ((1, 1, 8), (-4, -4, -4, 4, 4, 4))


def attention_inputs(size, masked=False):
    tables = torch.tensor([[size, 2], [1, 3]]), torch.tensor([0, 2 * size])
    mask = [torch.rand(2, 2 * size + 3) < 0.3] * masked
    return torch.randn(2, size, 8), torch.randn(2, 2 * size + 3, 8), torch.rand(2, size, 2, 2), *tables, *mask


def lift_and_splat(features, intrinsics, poses):
    cells, rows = driveops.frustum_cells(intrinsics, poses, torch.tensor([0.5, 1, 2]), 4, (2, 3), *GRID)
    return driveops.bev_pool(features, driveops.bev_groups(cells, driveops.voxel_grid_size(*GRID), 2, rows=rows))


def randoms(*shapes):
    """A None in a shape is the size that changes."""
    return lambda size: tuple(torch.randn([size if each is None else each for each in shape]) for shape in shapes)


MODULES = {
    "DeformConv2d": (lambda: nn.DeformConv2d(2, 3, 3, padding=1), randoms((2, 2, None, 5), (2, 18, None, 5))),
    "DeformConv2dPack": (lambda: nn.DeformConv2dPack(2, 3, 3, padding=(1, 2, 0, 1)), randoms((2, 2, None, 5))),
    "DynamicVoxelization": (lambda: nn.DynamicVoxelization(*GRID), randoms((None, 4))),
    "GroupedSampling": (lambda: nn.GroupedSampling(4, 2, center_feature_scale=True), randoms((2, None, 5, 4))),
    "attention": (lambda: nn.MultiScaleDeformableAttention(8, 2, 2, 3), attention_inputs),
    "masked attention": (
        lambda: nn.MultiScaleDeformableAttention(8, 2, 2, 3),
        lambda size: attention_inputs(size, masked=True),
    ),
}
FUNCTIONS = {
    "add_relu_": (lambda x, y: driveops.add_relu_(x * 2, y), randoms((None, 3), (3,))),
    "max_pool2d, another window": (lambda x: driveops.max_pool2d(x, 2, 1, 0), randoms((2, None, 5))),
    "split_offset_mask": (lambda x: driveops.split_offset_mask(x), randoms((2, 6, None, 5))),
    "flatten_feature_maps": (
        lambda a, b: driveops.flatten_feature_maps([a, b]),
        randoms((2, 2, 3, None, 5), (2, 2, 3, 2, None)),
    ),
    "frustum": (lift_and_splat, randoms((2, None, 2, 3, 5), (2, None, 3, 3), (2, None, 4, 4))),
    "scatter without a size": (
        lambda src, index: driveops.scatter_max(src, index),
        lambda size: (torch.randn(9, 2), torch.arange(9) % size),
    ),
}
MODELS = MODULES | {name: (lambda f=function: AsModule(f), make) for name, (function, make) in FUNCTIONS.items()}


def exported(model, inputs):
    shapes = torch.export.ShapesCollection()
    for tensor in inputs:
        shapes[tensor] = [torch.export.Dim.AUTO] * tensor.dim()
    return torch.export.export(model, inputs, dynamic_shapes=shapes).module()


WAYS = {
    "default": lambda model, _: torch.compile(model, backend="aot_eager"),
    "fullgraph": lambda model, _: torch.compile(model, backend="aot_eager", fullgraph=True),
    "export": exported,
}
if hasattr(torch.jit, "trace"):  # torch 2.16 has none.
    WAYS["jit.trace"] = torch.jit.trace


def step(model, inputs):
    inputs = [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]
    outputs = pytree.tree_leaves(model(*inputs))
    if not outputs[0].requires_grad:
        return outputs
    parameters = [parameter for _, parameter in sorted(model.named_parameters())]
    leaves = [each for each in (*inputs, *parameters) if each.requires_grad]
    return *outputs, *torch.autograd.grad(outputs[0].sin().sum(), leaves, materialize_grads=True)


def assert_as_eager(wrap, make_model, make_inputs):
    torch.compiler.reset()
    model = make_model()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    wrapped = wrap(model, make_inputs(6))
    for size in (6, 4, 7):
        inputs = make_inputs(size)
        assert_close(step(wrapped, inputs), step(model, inputs))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize("wrap", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.sampled
def test_as_eager_under(name, wrap):
    assert_as_eager(wrap, *MODELS[name])


@pytest.mark.parametrize("name", MODULES)
def test_symbolic_trace(name):
    def trace_and_reload(model, _):
        torch.save(torch.fx.symbolic_trace(model), file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), weights_only=False)

    assert_as_eager(lambda model, _: torch.fx.symbolic_trace(model), *MODULES[name])
    assert_as_eager(trace_and_reload, *MODULES[name])


def test_a_function_is_one_node_of_a_symbolic_trace():
    traced = torch.fx.symbolic_trace(lambda x: driveops.add_relu(driveops.max_pool2d(x), x[..., :1, :1]))
    assert [node.target for node in traced.graph.nodes][1::2] == [driveops.max_pool2d, driveops.add_relu]
    assert traced(torch.tensor([[[1.0, 2.0]]])).tolist() == [[[3]]]


def test_a_grid_may_change_between_compiled_calls():
    torch.compiler.reset()
    canvas = torch.compile(
        lambda size: torch.ones(driveops.voxel_grid_size((size, 1, 1), (0, 0, 0, 6, 1, 1))),
        backend="eager",
        fullgraph=True,
    )
    assert [len(canvas(size)) for size in (1.0, 2.0, 0.5)] == [6, 3, 12]


def test_a_structured_result_can_be_saved():
    model, points = AsModule(lambda points: driveops.hard_voxelize(points, *GRID, 2)), torch.randn(9, 4)
    torch.export.save(torch.export.export(model, (points,)), file := io.BytesIO())
    assert_close(torch.export.load(file).module()(points).counts, model(points).counts)
