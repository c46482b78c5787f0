from torch import Tensor

from driveops.core.tensors import compute_dtype


def project(matrices: Tensor, columns: Tensor) -> Tensor:
    """(…, m, n) times (…, n, 1), element by element, so that neither TF32 nor autocast rounds the coordinates."""
    products = matrices.to(compute_dtype(matrices.dtype)) * columns.mT
    return products.sum(dim=-1, keepdim=True).to(matrices.dtype)
