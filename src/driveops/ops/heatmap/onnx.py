import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops.heatmap.reference import boxes_at_peaks, peak_ranks


def decode_heatmap(
    heatmap: Tensor, codes: Tensor, bounds: list[float], count: int, kernel_size: int
) -> tuple[Tensor, ...]:
    """ONNX's TopK, unlike torch's, keeps equals in their order."""
    # torch's translation of atan2 gives −π for a sine of 0, and π for any larger one.
    sine = codes[:, 6:7].to(compute_dtype(codes.dtype))
    cosine = codes[:, 7:8]
    sine = sine.where((sine != 0) | (cosine >= 0), -cosine.to(sine.dtype) * 2.0**-60)
    codes = torch.cat((codes[:, :6], sine, codes[:, 7:]), dim=1)
    return boxes_at_peaks(heatmap, codes, bounds, *peak_ranks(heatmap, count, kernel_size).topk(count))
