"""Models of other libraries, with random weights, each with an input."""

import torch
import torchvision
import transformers


def resnet(depth=18, size=64):
    return getattr(torchvision.models, f"resnet{depth}")(), torch.randn(2, 3, size, size)


def _backbone(*stages):
    return transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 32, 64], depths=[1] * 4, out_indices=list(stages)
    )


def deformable_detr():
    config = transformers.DeformableDetrConfig(
        backbone_config=_backbone(2, 3, 4), encoder_layers=1, decoder_layers=1, d_model=64, num_queries=9
    )
    return transformers.DeformableDetrModel(config), torch.randn(2, 3, 96, 128)


def rt_detr():
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 32, 64], depths=[1] * 4, out_indices=[2, 3, 4]
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone, encoder_in_channels=[16, 32, 64], decoder_layers=2, num_queries=9
    )
    return transformers.RTDetrModel(config), torch.randn(2, 3, 96, 128)


def mask2former():
    config = transformers.Mask2FormerConfig(
        backbone_config=_backbone(1, 2, 3, 4), encoder_layers=1, decoder_layers=2, num_queries=9
    )
    return transformers.Mask2FormerModel(config).pixel_level_module, torch.randn(1, 3, 64, 64)
