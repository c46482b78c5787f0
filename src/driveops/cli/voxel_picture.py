import io
import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

_LONGEST_TITLE = 50  # Characters


def draw(title: str, cells: np.ndarray, voxel_size: Sequence[float], point_range: Sequence[float]) -> bytes:
    """A PNG of the occupied voxels from above, coloured by height."""
    occupied = np.unique(cells[cells[:, 0] >= 0], axis=0)
    x, y, z = (point_range[:3] + (occupied[occupied[:, 2].argsort()] + 0.5) * voxel_size).T
    figure = Figure(figsize=(9, 8), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.scatter(x, y, c=z, s=1.5, marker="s", linewidths=0), label="z", shrink=0.6)
    axes.set(xlim=point_range[0::3], ylim=point_range[1::3], aspect="equal", xlabel="x", ylabel="y")
    shown = title if len(title) <= _LONGEST_TITLE else f"…{title[-_LONGEST_TITLE:]}"
    axes.set_title(f"{shown}: {len(occupied):,} voxels", parse_math=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # For the title.
        figure.savefig(png := io.BytesIO(), format="png", dpi=110)
    return png.getvalue()
