"""The voxelized scan from above, beside the camera views with their sampled points."""

import io
import math
from typing import Any

import torch
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from torch import Tensor

from driveops.cli.demo.inputs import IMAGE_SIZE
from driveops.cli.demo.network import VOXEL_SIZE, Outputs, voxel_centres
from driveops.data import Camera, Frame
from driveops.data.frame import box_corners, box_points, turn

_BACKGROUND, _TEXT, _FAINT = "#0d1117", "#e6edf3", "#3d4754"
_COLOURS = {"car": "#ffb020", "pedestrian": "#ff5c93"}
_OTHER = "#c9a7ff"
_HEIGHTS = LinearSegmentedColormap.from_list("heights", ["#2b62b8", "#35c9d6", "#b6ffb0"])
_REACH = 36.0  # Metres

_EDGES = [(corner, corner | bit) for corner in range(8) for bit in (1, 2, 4) if not corner & bit]
# A footprint, and a stroke from its front to its centre.
_OUTLINE = torch.tensor([[0, 0, 0], [1, 0, 0], [1, 1, 0], [-1, 1, 0], [-1, -1, 0], [1, -1, 0], [1, 0, 0]]) / 2


def draw(frame: Frame, cameras: tuple[Camera, ...], outputs: Outputs) -> bytes:
    """A PNG."""
    rows = max(3, math.ceil(len(cameras) / 2))
    aspect = IMAGE_SIZE[1] / IMAGE_SIZE[0]
    figure = Figure(figsize=(17, 6.5), facecolor=_BACKGROUND)
    widths = [1, 3 * aspect / 9, 3 * aspect / 9]
    grid = figure.add_gridspec(
        rows, 3, width_ratios=widths, left=0.008, right=0.992, top=0.93, bottom=0.02, wspace=0.015, hspace=0.03
    )
    colours = [_COLOURS.get(label.lower(), _OTHER) for label in frame.labels[: outputs.labelled]]
    _draw_scan(figure.add_subplot(grid[:, 0]), frame, cameras[0], outputs, colours)
    for index, camera in enumerate(cameras):
        axes = figure.add_subplot(grid[index // 2, 1 + index % 2])
        _draw_view(axes, camera, frame.boxes[: outputs.labelled], outputs.locations[:, :, index], colours)

    anchors, points = outputs.locations.shape[:2]
    scan = f"{len(frame.points):,} points in {len(outputs.voxels):,} voxels of {VOXEL_SIZE[0]} m"
    views = f"{anchors} anchors × {points} key points, sampled in {len(cameras)} cameras"
    figure.text(0.012, 0.95, f"dynamic_voxelize:  {scan}", color=_TEXT, fontsize=14)
    figure.text(0.36, 0.95, f"deformable_aggregation:  {views}", color=_TEXT, fontsize=14)
    figure.savefig(png := io.BytesIO(), format="png", dpi=100)
    return png.getvalue()


def _draw_scan(axes: Any, frame: Frame, front: Camera, outputs: Outputs, colours: list[str]) -> None:
    """The first camera looks up the page."""
    upright = math.pi / 2 - torch.atan2(front.lidar_to_camera[2, 1], front.lidar_to_camera[2, 0])
    centres = turn(voxel_centres(outputs.voxels), upright)
    x, y, z = centres[centres[:, 2].argsort()].T.numpy()
    angles = torch.linspace(0, 2 * math.pi, 181)
    for radius in range(10, int(_REACH), 10):
        axes.plot(radius * angles.cos(), radius * angles.sin(), color=_FAINT, linewidth=0.6, zorder=0)
        axes.text(radius + 0.4, 0, f"{radius} m", color="#aab6c4", fontsize=9, va="center")
    axes.scatter(x, y, c=z, s=2.2, marker="s", linewidths=0, cmap=_HEIGHTS, vmin=-2.0, vmax=0.0)
    outlines = turn(box_points(frame.boxes[: outputs.labelled], _OUTLINE), upright)[..., :2]
    axes.add_collection(LineCollection(list(outlines.numpy()), colors=colours, linewidths=1.3))
    axes.plot(0, 0, marker="^", color=_TEXT, markersize=9)
    axes.set(xlim=(-_REACH, _REACH), ylim=(-0.9 * _REACH, 1.15 * _REACH), aspect="equal")
    axes.set_axis_off()
    names = {colour: name for name, colour in (*_COLOURS.items(), ("other", _OTHER)) if colour in colours}
    if names:
        handles = [Line2D([], [], color=colour, label=name) for colour, name in names.items()]
        axes.legend(handles=handles, loc="lower right", frameon=False, labelcolor=_TEXT, fontsize=10)


def _draw_view(axes: Any, camera: Camera, boxes: Tensor, locations: Tensor, colours: list[str]) -> None:
    """Key points of labelled boxes take their box's colour; those of the other anchors are faint."""
    axes.imshow(camera.image.permute(1, 2, 0).numpy(), extent=(0, 1, 1, 0), aspect="auto")
    axes.scatter(*locations[len(boxes) :].flatten(0, 1).T.numpy(), s=1.3, color="white", alpha=0.35, linewidths=0)
    for corners, points, colour in zip(camera.project(box_corners(boxes)), locations, colours, strict=False):
        if (corners != -1).all():
            edges = [corners[list(edge)].numpy() for edge in _EDGES]
            axes.add_collection(LineCollection(edges, colors=colour, linewidths=0.7, alpha=0.8))
        size = float((points.amax(dim=0) - points.amin(dim=0))[1].clamp(0.06, 0.3))
        axes.scatter(*points.T.numpy(), s=70 * size, color=colour, edgecolors=_BACKGROUND, linewidths=0.3, zorder=3)
    backing = {"facecolor": _BACKGROUND, "alpha": 0.7, "edgecolor": "none", "pad": 3}
    axes.text(0.012, 0.04, camera.name, color=_TEXT, fontsize=10, va="top", bbox=backing, parse_math=False)
    axes.set(xlim=(0, 1), ylim=(1, 0))
    axes.set_axis_off()
