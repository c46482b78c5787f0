import torch
from torch import Tensor
from torch.nn import functional

from driveops.core.tensors import compute_dtype
from driveops.ops._shared.ranking import row_chunks
from driveops.ops.heatmap.geometry import BOX_COLUMNS, CODE_COLUMNS, FAR, cell_size


def heatmap_codes(
    boxes: Tensor,
    labels: Tensor,
    classes: int,
    grid_size: list[int],
    bounds: list[float],
    stride: float,
    min_overlap: float,
    min_radius: int,
    lenient: bool,
) -> tuple[Tensor, ...]:
    boxes = boxes.to(compute_dtype(boxes.dtype))
    step = boxes.new_tensor([side / stride for side in cell_size(bounds, *grid_size)])
    divisor = boxes.new_tensor([stride] * 2)  # torch would multiply by the reciprocal of a number.
    centre = (boxes[..., :2] - boxes.new_tensor(bounds[:2])) / step / divisor
    footprint = boxes[..., 3:5] / step / divisor
    cell = centre.trunc() if lenient else centre.floor()

    has_area = (footprint > 0).all(dim=-1)
    is_on_map = ((cell >= 0) & (cell < boxes.new_tensor(grid_size))).all(dim=-1)
    mask = has_area & is_on_map & (labels >= 0) & (labels < classes)
    if not lenient:
        mask &= boxes[..., :BOX_COLUMNS].isfinite().all(dim=-1) & (boxes[..., 5] > 0)

    radius = _radius(footprint, min_overlap)
    radii = radius.where(has_area & radius.isfinite(), 0).clamp(max=FAR).int().clamp(min=min_radius)
    centres = cell.nan_to_num(nan=-FAR).clamp(-FAR, FAR).int()
    yaw = boxes[..., 6:7]
    parts = (centre - cell, boxes[..., 2:3], boxes[..., 3:6].log(), yaw.sin(), yaw.cos(), boxes[..., BOX_COLUMNS:])
    indices = centres[..., 1].long() * grid_size[0] + centres[..., 0]
    return centres, radii, torch.cat(parts, dim=-1).where(mask[..., None], 0), indices.where(mask, 0), mask


def _radius(footprint: Tensor, overlap: float) -> Tensor:
    """CornerNet takes the least of three expressions. It is always this, as the others exceed half the sides' sum."""
    length, breadth = footprint.unbind(dim=-1)
    linear = overlap * (length + breadth)
    return (linear * linear + 4 * overlap * (1 - overlap) * (length * breadth)).sqrt() - linear


def draw_heatmap(
    centres: Tensor, radii: Tensor, labels: Tensor, mask: Tensor, classes: int, grid_size: list[int]
) -> Tensor:
    """Each box is drawn on a whole map of its own, a few boxes at a time."""
    width, height = grid_size
    scans = len(radii)
    is_drawn = (mask & (labels >= 0) & (labels < classes)).flatten()
    planes = (torch.arange(scans, device=radii.device)[:, None] * classes + labels).flatten().where(is_drawn, 0)
    reach = radii.flatten().long().where(is_drawn, -1)[:, None, None]
    x, y = centres.flatten(0, 1).long()[..., None, None].unbind(dim=1)
    heatmap = radii.new_zeros((scans * classes, height * width), dtype=torch.float32)
    for rows in row_chunks(0, len(planes), height * width):
        across = (torch.arange(width, device=radii.device) - x[rows]).abs()
        along = (torch.arange(height, device=radii.device)[:, None] - y[rows]).abs()
        sigma = (2 * reach[rows] + 1).float() / 6
        heat = (-(across.float() ** 2 + along.float() ** 2) / (2 * sigma**2)).exp()
        heat = heat.where(torch.maximum(across, along) <= reach[rows], 0).flatten(1)
        heatmap.scatter_reduce_(0, planes[rows, None].expand_as(heat), heat, "amax")
    return heatmap.view(scans, classes, height, width)


def decode_heatmap(
    heatmap: Tensor, codes: Tensor, bounds: list[float], count: int, kernel_size: int
) -> tuple[Tensor, ...]:
    ranks, order = peak_ranks(heatmap, count, kernel_size).sort(descending=True, stable=True)
    return boxes_at_peaks(heatmap, codes, bounds, ranks[:, :count], order[:, :count])


def peak_ranks(heatmap: Tensor, count: int, kernel_size: int) -> Tensor:
    """(B, classes·Y·X + count): the value of each peak, and −∞ elsewhere."""
    height, width = heatmap.shape[2:]
    ranks = heatmap.to(compute_dtype(heatmap.dtype)).where(~heatmap.isnan(), torch.inf)
    if ranks.numel():
        reach = (min(kernel_size // 2, height), min(kernel_size // 2, width))
        nearby = functional.max_pool2d(ranks, [2 * each + 1 for each in reach], stride=1, padding=reach)
        ranks = ranks.where(ranks == nearby, -torch.inf)
    return functional.pad(ranks.flatten(1), (0, count), value=-torch.inf)


def boxes_at_peaks(
    heatmap: Tensor, codes: Tensor, bounds: list[float], ranks: Tensor, places: Tensor
) -> tuple[Tensor, ...]:
    """From the (B, count) best of `peak_ranks`, and their places."""
    height, width = heatmap.shape[2:]
    heatmap = heatmap.to(compute_dtype(heatmap.dtype))
    is_peak = ranks > -torch.inf
    places = places.where(is_peak, 0)

    area = max(1, height * width)
    cells = places % area
    chosen = functional.pad(codes.flatten(2), (0, 1)).mT.gather(1, cells[..., None].expand(-1, -1, codes.shape[1]))
    scores = functional.pad(heatmap.flatten(1), (0, 1)).gather(1, places)
    boxes = _decode(chosen.to(compute_dtype(codes.dtype)), cells, bounds, width, height)
    return boxes.where(is_peak[..., None], 0), scores.where(is_peak, -torch.inf), (places // area).where(is_peak, -1)


def _decode(codes: Tensor, cells: Tensor, bounds: list[float], width: int, height: int) -> Tensor:
    """Boxes from (…, K + 1) codes at (…,) cells."""
    corner = torch.stack((cells % max(1, width), cells // max(1, width)), dim=-1)
    centre = (corner + codes[..., :2]) * codes.new_tensor(cell_size(bounds, width, height))
    yaw = torch.atan2(codes[..., 6:7], codes[..., 7:8])
    parts = (centre + codes.new_tensor(bounds[:2]), codes[..., 2:3], codes[..., 3:6].exp(), yaw)
    return torch.cat((*parts, codes[..., CODE_COLUMNS:]), dim=-1)
