"""What `collect_env` prints of the extension's build, at the top of a training log."""

import torch

import driveops


def get_compiler_version() -> str:
    return f"driveops {driveops.__version__}"


def get_compiling_cuda_version() -> str:
    """That of torch, since our GPU kernels are built when they first run."""
    return torch.version.cuda or torch.version.hip or "not available"
