import torch
from torch import Tensor

from driveops.core.torch_private import assume
from driveops.ops._shared import bilinear

_FAR_OFF_THE_MAP = -9.0  # GridSample's maps run from −1 to 1.


def sample_map(
    planes: Tensor, shape: Tensor, start: Tensor, locations: Tensor, wanted: Tensor | None
) -> tuple[Tensor, Tensor]:
    """One GridSample of a map within (N, C, S) planes, at (N, Q, P, 2): (N, C, Q, P) samples, and which are live."""
    height, width = shape.tolist()
    assume(height > 0)
    assume(width > 0)
    row_starts = start + torch.arange(height, device=planes.device)[:, None] * shape[1]
    rows = row_starts + torch.arange(width, device=planes.device)
    u, v = locations.unbind(-1)
    live = bilinear.is_live(v * shape[0] - 0.5, u * shape[1] - 0.5, shape[0], shape[1])
    if wanted is not None:
        live = live & wanted
    grid = torch.where(live[..., None], 2 * locations - 1, _FAR_OFF_THE_MAP)
    inputs = (planes[:, :, rows], grid)
    size = (*planes.shape[:2], *grid.shape[1:3])
    return torch.onnx.ops.symbolic("GridSample", inputs, {"align_corners": 0}, dtype=planes.dtype, shape=size), live
