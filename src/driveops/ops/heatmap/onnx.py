from torch import Tensor

from driveops.ops.heatmap.reference import boxes_at_peaks, peak_ranks


def decode_heatmap(
    heatmap: Tensor, codes: Tensor, bounds: list[float], count: int, kernel_size: int
) -> tuple[Tensor, ...]:
    """ONNX's TopK, unlike torch's, keeps equals in their order."""
    return boxes_at_peaks(heatmap, codes, bounds, *peak_ranks(heatmap, count, kernel_size).topk(count))
