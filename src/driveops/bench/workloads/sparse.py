"""Each call starts from plain tensors, so that its time includes making the neighbour map."""

import dataclasses
import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.bench import scene
from driveops.bench.workload import Function, Peer, Workload, by_reference, plain
from driveops.ops.sparse import op, whole_grids
from driveops.ops.sparse.tensor import SparseTensor
from driveops.ops.sparse.window import Triple
from driveops.ops.voxelize.hard import hard_voxelize

GRID = (1440, 1440, 41)
COARSE_GRID = (180, 180, 2)  # Where CenterPoint's encoder ends.
# There its backward pass fails, and on several threads its sums are wrong.
_SPCONV_ON_A_CPU = {"trains": False, "cpu_f32_only": True, "uses_torch": False, "checked": False}


def submanifold_conv3d(features: Tensor, cells: Tensor, weight: Tensor) -> Tensor:
    return op.submanifold_conv3d(SparseTensor(features, cells, GRID), weight).features


def sparse_conv3d(features: Tensor, cells: Tensor, weight: Tensor) -> Tensor:
    return op.sparse_conv3d(SparseTensor(features, cells, GRID), weight, stride=2, padding=1).features


def sparse_inverse_conv3d(features: Tensor, cells: Tensor, weight: Tensor) -> Tensor:
    return op.sparse_inverse_conv3d(op.sparse_max_pool3d(SparseTensor(features, cells, GRID), 3, 2, 1), weight).features


def sparse_max_pool3d(features: Tensor, cells: Tensor, _: Tensor) -> Tensor:
    return op.sparse_max_pool3d(SparseTensor(features, cells, GRID), 2).features


def sparse_conv_transpose3d(features: Tensor, cells: Tensor, weight: Tensor) -> Tensor:
    return op.sparse_conv_transpose3d(SparseTensor(features, cells, GRID), weight, stride=2).features


def sparse_avg_pool3d(features: Tensor, cells: Tensor, _: Tensor) -> Tensor:
    return op.sparse_avg_pool3d(SparseTensor(features, cells, GRID), 2).features


def sparse_add(features: Tensor, cells: Tensor, other_features: Tensor, other_cells: Tensor) -> Tensor:
    return (SparseTensor(features, cells, GRID) + SparseTensor(other_features, other_cells, GRID)).features


def _add_with_torch_sparse(features: Tensor, cells: Tensor, other_features: Tensor, other_cells: Tensor) -> Tensor:
    """What spconv's `sparse_add` rests on."""
    shape = (1, *GRID, features.shape[1])
    a = torch.sparse_coo_tensor(cells.T, features, shape, check_invariants=False)
    b = torch.sparse_coo_tensor(other_cells.T, other_features, shape, check_invariants=False)
    return (a + b).coalesce().values()


def _operands() -> tuple[Any, ...]:
    """The second has the first's cells, mirrored along z."""
    mirrored = scan_cells().clone()
    mirrored[:, 3] = GRID[2] - 1 - mirrored[:, 3]
    return torch.randn(len(mirrored), 32), scan_cells(), torch.randn(len(mirrored), 32), mirrored


def sparse_to_bev(features: Tensor, cells: Tensor) -> Tensor:
    return whole_grids.sparse_to_bev(SparseTensor(features, cells, COARSE_GRID))


def _fill_and_permute(features: Tensor, cells: Tensor) -> Tensor:
    """What detectors do with spconv's `dense`."""
    grid = features.new_zeros((1, *COARSE_GRID, features.shape[1]))
    grid[cells.long().unbind(1)] = features
    return grid.permute(0, 4, 3, 2, 1).contiguous().flatten(1, 2)


def coarse_sites() -> tuple[Any, ...]:
    cells = (scan_cells() // torch.tensor([1, 8, 8, 21], dtype=torch.int32)).unique(dim=0)
    return torch.randn(len(cells), 128), cells


@functools.cache
def scan_cells() -> Tensor:
    """The first 74,000 of BEVFusion's voxels of ten sweeps, in the order in which they came."""
    return hard_voxelize([scene.sweeps()], *scene.NUSCENES_GRID, max_points=1, max_voxels=74_000).cells


def _spconv(layer_name: str, *window: int) -> Peer:
    def prepare(features: Tensor, cells: Tensor, weight: Tensor) -> Function:
        import spconv.pytorch as spconv

        layer = getattr(spconv, layer_name)(*weight.shape[3:], weight.shape[0], *window, bias=False).requires_grad_(
            False
        )
        layer.weight.copy_(weight.movedim(4, 0))
        return lambda features, cells, _: layer(spconv.SparseConvTensor(features, cells, list(GRID), 1)).features

    return Peer("spconv", prepare, **_SPCONV_ON_A_CPU)


@functools.wraps(submanifold_conv3d)
def _with_map_at_hand(features: Tensor, cells: Tensor, weight: Tensor) -> Tensor:
    """As in the later layers of a stage. The `cells` are those of `scan_cells`."""
    return op.submanifold_conv3d(_lasting_tensor(cells.device).with_features(features), weight).features


@functools.cache
def _lasting_tensor(device: torch.device) -> SparseTensor:
    return SparseTensor(torch.zeros(len(scan_cells()), 1), scan_cells(), GRID).to(device)


def _flops(features: Tensor, cells: Tensor, weight: Tensor) -> int:
    pairs = submanifold_conv3d(
        torch.ones_like(features[:, :1]).float(), cells, torch.ones_like(weight[..., :1, :1]).float()
    )
    return 2 * int(pairs.double().sum()) * weight[0, 0, 0].numel()


def _workload(
    function: Function, channels: int, outputs: int, *peers: Peer, kernel: int = 3, headline: bool = False
) -> Workload:
    def make() -> tuple[Any, ...]:
        features = torch.randn(len(scan_cells()), channels)
        return features, scan_cells(), torch.randn(kernel, kernel, kernel, channels, outputs) / channels

    flops = _flops if function is submanifold_conv3d else None
    case = f"74k sites, {channels}→{outputs}"
    return Workload(function, case, make, peers, headline=headline, flops=flops, changing=(0, 1))


class _Layer(NamedTuple):
    """A convolution, which batch normalisation and a ReLU follow. One with no stride is submanifold."""

    channels: int
    outputs: int
    kernel: Triple = (3, 3, 3)
    stride: Triple | None = None
    padding: Triple = (1, 1, 1)
    ends_block: bool = False  # Its result is added to the input of the layer before it.


def _two_residual_blocks(channels: int) -> list[_Layer]:
    return [_Layer(channels, channels), _Layer(channels, channels, ends_block=True)] * 2


ENCODER = [
    _Layer(5, 16),
    *_two_residual_blocks(16),
    _Layer(16, 32, stride=(2, 2, 2)),
    *_two_residual_blocks(32),
    _Layer(32, 64, stride=(2, 2, 2)),
    *_two_residual_blocks(64),
    _Layer(64, 128, stride=(2, 2, 2), padding=(1, 1, 0)),
    *_two_residual_blocks(128),
    _Layer(128, 128, kernel=(1, 1, 3), stride=(1, 1, 2), padding=(0, 0, 0)),
]


def centerpoint_encoder(features: Tensor, cells: Tensor, *parameters: Tensor) -> Tensor:
    """From voxels to the dense (1, 128, 180, 180, 2) grid. Each layer has a weight, and its norm's scale and shift."""

    def convolve(layer_number: int, x: SparseTensor, weight: Tensor) -> SparseTensor:
        layer = ENCODER[layer_number]
        if layer.stride is None:
            return op.submanifold_conv3d(x, weight)
        return op.sparse_conv3d(x, weight, stride=layer.stride, padding=layer.padding)

    return _encode(SparseTensor(features, cells, GRID), parameters, convolve, SparseTensor.with_features)


def _encode(x: Any, parameters: Sequence[Tensor], convolve: Function, with_features: Function) -> Tensor:
    """On any library's sparse tensor."""
    earlier_input = x.features
    for number, layer in enumerate(ENCODER):
        weight, scale, shift = parameters[3 * number : 3 * number + 3]
        y = convolve(number, x, weight)
        trains = weight.requires_grad
        mean, variance = (None, None) if trains else (shift, scale)  # Any statistics take the same time.
        rows = torch.nn.functional.batch_norm(y.features, mean, variance, scale, shift, training=trains)
        if layer.ends_block:
            rows = rows + earlier_input
        earlier_input = x.features
        x = with_features(y, rows.relu_())
    return x.dense()


def encoder_arguments() -> tuple[Any, ...]:
    cells = hard_voxelize([scene.sweeps()], *scene.NUSCENES_GRID, max_points=1, max_voxels=160_000).cells
    parameters = []
    for layer in ENCODER:
        weight = torch.randn(*layer.kernel, layer.channels, layer.outputs)
        weight /= math.sqrt(weight[..., 0].numel())
        parameters += [weight, 0.5 + torch.rand(layer.outputs), 0.1 * torch.randn(layer.outputs)]
    return torch.randn(len(cells), ENCODER[0].channels), cells, *parameters


def _spconv_encoder(package: str, needs_gpu: bool) -> Callable[..., Function]:
    def prepare(features: Tensor, cells: Tensor, *parameters: Tensor) -> Function:
        spconv = importlib.import_module(f"{package}.pytorch")
        if needs_gpu and features.is_cpu:
            raise RuntimeError("it needs a GPU")
        modules = [_spconv_layer(spconv, *each) for each in zip(ENCODER, parameters[::3], strict=True)]

        def convolve(layer_number: int, x: Any, weight: Tensor) -> Any:
            module = modules[layer_number]
            if module.training != weight.requires_grad:
                module.train(weight.requires_grad)
            if not module.training:
                return module(x)
            return torch.func.functional_call(module, {"weight": weight.movedim(4, 0).contiguous()}, x)

        def encode(features: Tensor, cells: Tensor, *parameters: Tensor) -> Tensor:
            x = spconv.SparseConvTensor(features, cells, list(GRID), 1)
            return _encode(x, parameters, convolve, spconv.SparseConvTensor.replace_feature)

        return encode

    return prepare


def _spconv_layer(spconv: Any, layer: _Layer, weight: Tensor) -> torch.nn.Module:
    sizes = (layer.channels, layer.outputs, layer.kernel)
    if layer.stride is None:  # The layers of one width have the same cells, and share their map.
        module = spconv.SubMConv3d(*sizes, padding=layer.padding, bias=False, indice_key=f"width {layer.outputs}")
    else:
        module = spconv.SparseConv3d(*sizes, layer.stride, layer.padding, bias=False)
    module.to(weight).requires_grad_(False).weight.copy_(weight.movedim(4, 0))
    return module


ENCODER_PEERS = (
    Peer("spconv", _spconv_encoder("spconv", needs_gpu=False), **_SPCONV_ON_A_CPU),
    Peer("spconv on a GPU", _spconv_encoder("spconv", needs_gpu=True)),
    Peer("spconv-triton", _spconv_encoder("spconv_triton", needs_gpu=True)),
)

WORKLOADS = [
    _workload(submanifold_conv3d, 32, 32, _spconv("SubMConv3d"), headline=True),
    dataclasses.replace(
        _workload(submanifold_conv3d, 32, 32),
        function=_with_map_at_hand,
        case="74k sites, 32→32, map at hand",
        changing=(),
    ),
    _workload(submanifold_conv3d, 5, 16, _spconv("SubMConv3d")),
    _workload(submanifold_conv3d, 128, 128, _spconv("SubMConv3d")),
    _workload(sparse_conv3d, 32, 64, _spconv("SparseConv3d", 2, 1)),
    _workload(sparse_inverse_conv3d, 32, 32),
    _workload(sparse_max_pool3d, 32, 32),
    _workload(sparse_conv_transpose3d, 32, 32, _spconv("SparseConvTranspose3d", 2), kernel=2),
    _workload(sparse_avg_pool3d, 32, 32, by_reference(sparse_avg_pool3d)),
    Workload(sparse_add, "2 × 74k sites, 32 channels", _operands, (plain("torch.sparse", _add_with_torch_sparse),)),
    Workload(sparse_to_bev, "180×180×2, 128 channels", coarse_sites, (plain("plain PyTorch", _fill_and_permute),)),
    Workload(centerpoint_encoder, "ten sweeps, 21 layers", encoder_arguments, ENCODER_PEERS, layers=len(ENCODER)),
]
