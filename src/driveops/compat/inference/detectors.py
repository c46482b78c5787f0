"""The modules of mmdetection3d that lie between the points and the first convolution of an image."""

import copy
import functools
from typing import Any

from torch import Tensor, nn

from driveops.compat.shared.sparse import grid_sizes
from driveops.ops.scatter.by_cell import pillars_to_bev
from driveops.ops.sparse.tensor import SparseTensor
from driveops.ops.sparse.whole_grids import sparse_to_bev

PILLAR_LAYER = "mmdet3d.models.voxel_encoders.utils.PFNLayer"


class PillarLayer(nn.Module):
    """`PFNLayer`, whose norm has been folded, without its two transposed copies."""

    def forward(self: Any, inputs: Tensor, num_voxels: Any = None, aligned_distance: Any = None) -> Tensor:
        if self.mode != "max" or not self.last_vfe or aligned_distance is not None:
            return super().forward(inputs, num_voxels, aligned_distance)
        return self.linear(inputs).amax(dim=1, keepdim=True).relu()


class PillarCanvas(nn.Module):
    """`PointPillarsScatter`, channels-last."""

    def forward(self: Any, voxel_features: Tensor, coors: Tensor, batch_size: Any = None) -> Tensor:
        if batch_size is None:
            return super().forward(voxel_features, coors)
        return pillars_to_bev(voxel_features, _as_xyz(coors), (self.nx, self.ny), int(batch_size))


class VoxelCanvas(nn.Module):
    """The last module of a sparse encoder. The `dense()` of its result can be viewed as a channels-last image."""

    def forward(self, input: Any) -> Any:
        sparse = super().forward(input)
        output = copy.copy(sparse)
        output.dense = functools.partial(_from_above, sparse)
        return output


def _from_above(sparse: Any) -> Tensor:
    """(batch, C, Z, Y, X), with the memory of (batch, Y, X, C, Z)."""
    batch_size, *sides = grid_sizes(sparse.spatial_shape, sparse.batch_size)
    image = sparse_to_bev(SparseTensor(sparse.features, _as_xyz(sparse.indices), sides[::-1], batch_size))
    return image.unflatten(1, (sparse.features.shape[1], sides[0]))


def _as_xyz(cells: Tensor) -> Tensor:
    """From (batch, z, y, x)."""
    return cells.flip(1).roll(1, dims=1).int()


# By the class whose forward pass ends in a `view` that is the canvas: the module within it to change, and how.
CANVASES: dict[str, tuple[str, type]] = {
    "mmdet3d.models.middle_encoders.pillar_scatter.PointPillarsScatter": ("", PillarCanvas),
    "mmdet3d.models.middle_encoders.sparse_encoder.SparseEncoder": ("conv_out", VoxelCanvas),
}
