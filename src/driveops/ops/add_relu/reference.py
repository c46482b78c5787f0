import torch
from torch import Tensor


def add_relu(x: Tensor, y: Tensor) -> Tensor:
    return torch.relu(x + y)


def add_relu_backward(grad: Tensor, output: Tensor) -> Tensor:
    return torch.where(output <= 0, 0, grad)


def unbroadcast(grad: Tensor, shape: list[int]) -> Tensor:
    return grad.sum_to_size(shape)
