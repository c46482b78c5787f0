"""mmcv's sparse tensor fills a channels-last grid, and then copies it to put the channels first."""

from typing import Any

from torch import Tensor

from driveops.compat.shared import sparse
from driveops.core import checks

MODULE = "mmcv.ops.sparse_structure"


def mend(module: Any) -> None:
    own_dense = module.SparseConvTensor.dense

    def dense(input: Any, channels_first: bool = True) -> Tensor:
        has_kernel = input.features.dtype in checks.FLOATS and input.indices.dtype in checks.INTEGERS
        if has_kernel and len(input.spatial_shape) <= 3 and input.indices.device == input.features.device:
            return sparse.dense(input, channels_first)
        return own_dense(input, channels_first)

    module.SparseConvTensor.dense = dense
