"""Whole models with random weights, optimized, against the same models as they were."""

import copy
import dataclasses
import functools
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import driveops
from driveops.bench import scene
from driveops.bench.workload import Function, Peer, Workload
from driveops.bench.workloads import sparse
from driveops.compat.installation import installed_names

Run = Callable[..., Tensor]  # Takes a model and the workload's arguments.

_DETECTORS = {
    "PointPillars": "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class",
    "SECOND": "second/second_hv_secfpn_8xb6-80e_kitti-3d-3class",
}


def _workload(
    case: str, build: Callable[[], nn.Module], run: Run, make: Function, layers: int, **more: Any
) -> Workload:
    @functools.cache
    def original(device: torch.device) -> nn.Module:
        return _with_statistics(build(), run, make()).to(device)

    @functools.cache
    def optimized(device: torch.device) -> nn.Module:
        examples = [each.to(device) for each in make()]
        return driveops.optimize_for_inference(original(device), lambda model: run(model, *examples))

    @torch.no_grad()
    def optimize_for_inference(*arguments: Tensor) -> Tensor:
        return run(optimized(arguments[0].device), *arguments)

    def as_it_was(*arguments: Tensor) -> Function:
        return torch.no_grad()(functools.partial(run, original(arguments[0].device)))

    def accelerated(*arguments: Tensor) -> Function:
        model = copy.deepcopy(original(arguments[0].device))
        if not driveops.accelerate(model):
            raise RuntimeError("it changes nothing")
        return torch.no_grad()(functools.partial(run, model))

    peers = (Peer("not optimized", as_it_was), Peer("accelerate", accelerated), *more.pop("peers", ()))
    return Workload(
        optimize_for_inference, case, make, peers, ("forward",), headline=True, layers=layers, is_model=True, **more
    )


@torch.no_grad()
def _with_statistics(model: nn.Module, run: Run, arguments: tuple[Tensor, ...]) -> nn.Module:
    """In eval, with norms that fit the data. Otherwise the activations would dwindle, and the check see only biases."""
    model.eval()
    norms = [each for each in model.modules() if isinstance(each, (nn.BatchNorm1d, nn.BatchNorm2d))]
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    run(model, *arguments)
    return model.eval()


def _resnet() -> nn.Module:
    from torchvision.models import resnet50

    model = resnet50()
    for name, module in model.named_modules():
        if name.endswith("bn3"):  # As in a trained one. With a gain of 1 each block would magnify the roundings.
            nn.init.constant_(module.weight, 0.2)
    return model


def _detector(name: str) -> nn.Module:
    if "mmcv" not in installed_names() and importlib.util.find_spec("mmcv._ext"):
        raise ImportError("it needs mmcv-lite, and mmcv is compiled")
    driveops.compat.install("mmcv")
    import mmdet3d
    from mmengine import Config, init_default_scope
    from mmengine.registry import MODELS

    settings = Config.fromfile(Path(mmdet3d.__file__).parent / f".mim/configs/{_DETECTORS[name]}.py")
    init_default_scope(settings.default_scope)
    return MODELS.build(settings.model)


def _test_step(model: Any, points: Tensor) -> Tensor:
    """From points to final boxes. It returns the head's class scores, since a rounding can change which boxes stay."""
    from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes

    sample = Det3DDataSample(metainfo={"box_type_3d": LiDARInstance3DBoxes})
    scores = []
    with model.bbox_head.register_forward_hook(lambda head, inputs, outputs: scores.append(outputs[0][0])):
        model.test_step({"inputs": {"points": [points]}, "data_samples": [sample]})
    return scores[0]


def _encoder() -> nn.Module:
    modules: list[nn.Module] = []
    for layer, following in zip(sparse.ENCODER, [*sparse.ENCODER[1:], sparse.ENCODER[0]], strict=True):
        sizes = (layer.channels, layer.outputs, layer.kernel)
        if layer.ends_block:
            modules.append(driveops.nn.SparseResidualBlock(layer.channels))
        elif layer.stride is not None:
            modules.append(driveops.nn.SparseConv3d(*sizes, layer.stride, layer.padding, bias=False))
        elif not following.ends_block:
            modules.append(driveops.nn.SubMConv3d(*sizes, bias=False))
        if not layer.ends_block and not following.ends_block:
            modules += [nn.BatchNorm1d(layer.outputs), nn.ReLU()]
    return driveops.nn.SparseSequential(*modules)


def _encode(model: nn.Module, features: Tensor, cells: Tensor) -> Tensor:
    return model(driveops.SparseTensor(features, cells, sparse.GRID)).dense()


def _with_weights_of_its_own(peer: Peer) -> Peer:
    """That of the encoder whose weights are arguments, where its results are checked."""

    def prepare(features: Tensor, cells: Tensor) -> Function:
        parameters = [each.to(features) for each in sparse.encoder_arguments()[2:]]
        encode = peer.prepare(features, cells, *parameters)
        return lambda features, cells: encode(features, cells, *parameters)

    return dataclasses.replace(peer, prepare=prepare, checked=False)


WORKLOADS = [
    *[
        _workload(
            f"{name}, a test step on KITTI",
            functools.partial(_detector, name),
            _test_step,
            lambda: (scene.frame("kitti").points,),
            layers=25,
            changing=(0,),
        )
        for name in _DETECTORS
    ],
    _workload("ResNet-50, 2×3×256×704", _resnet, lambda model, x: model(x), lambda: (torch.randn(2, 3, 256, 704),), 50),
    _workload(
        "CenterPoint's sparse encoder",
        _encoder,
        _encode,
        lambda: sparse.encoder_arguments()[:2],
        layers=len(sparse.ENCODER),
        changing=(0, 1),
        peers=tuple(map(_with_weights_of_its_own, sparse.ENCODER_PEERS)),
    ),
]
