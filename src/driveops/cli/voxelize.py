import enum
import io
import math
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from torch import Tensor

import driveops
from driveops.cli import console, options, output
from driveops.core.checks import LARGEST_INT

Triple = tuple[float, float, float]
Range = tuple[float, float, float, float, float, float]


class Preset(enum.StrEnum):
    kitti_pillars = "kitti-pillars"
    kitti_voxels = "kitti-voxels"
    nuscenes_pillars = "nuscenes-pillars"
    nuscenes_voxels = "nuscenes-voxels"


# The voxel size, the range and the points a voxel of PointPillars, SECOND and CenterPoint.
_PRESETS: dict[Preset, tuple[Triple, Range, int]] = {
    Preset.kitti_pillars: ((0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1), 32),
    Preset.kitti_voxels: ((0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1), 5),
    Preset.nuscenes_pillars: ((0.2, 0.2, 8), (-51.2, -51.2, -5, 51.2, 51.2, 3), 20),
    Preset.nuscenes_voxels: ((0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3), 10),
}


def voxelize(
    # Typer would refuse the whole command over one input that cannot be read.
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT…", help="Scans, or folders to search for them.", readable=False)
    ],
    preset: Annotated[Preset | None, typer.Option(help="A usual grid. The next options override its parts.")] = None,
    voxel_size: Annotated[Triple | None, typer.Option("--size", metavar="X Y Z", help="Of a voxel.")] = None,
    point_range: Annotated[
        Range | None, typer.Option("--range", metavar="X Y Z X Y Z", help="Lower, then upper corner.")
    ] = None,
    hard: Annotated[bool, typer.Option("--hard", help="List each voxel's points, and not each point's cell.")] = False,
    max_points: Annotated[int | None, typer.Option(min=1, help="Points a voxel, for --hard.")] = None,
    max_voxels: Annotated[
        int | None, typer.Option(min=1, help="Voxels a scan, for --hard. The default is all.")
    ] = None,
    columns: options.Columns = None,
    folder: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path(),
    picture: Annotated[bool, typer.Option("--picture", help="Also draw each scan's voxels from above.")] = False,
    force: options.Force = False,
) -> None:
    """Voxelize scans, each into an .npz file."""
    from driveops.cli.scan_search import find_scans, name_outputs
    from driveops.cli.voxel_picture import draw
    from driveops.data import read_scan
    from driveops.data.files import printable

    if preset is not None:
        size, limits, most = _PRESETS[preset]
        voxel_size = voxel_size or size
        point_range = point_range or limits
        max_points = max_points or (most if hard else None)
    if voxel_size is None or point_range is None:
        raise ValueError("give --preset, or both --size and --range")
    if hard != (max_points is not None) or (max_voxels and not hard):
        raise ValueError("--hard needs --max-points or a preset, and --max-points and --max-voxels need --hard")
    _check_grid(voxel_size, point_range)

    def convert(source: Path, stem: str) -> list[Path]:
        arrays = _voxelize(read_scan(source, columns=columns), voxel_size, point_range, max_points, max_voxels)
        np.savez_compressed(archive := io.BytesIO(), **arrays)  # type: ignore[arg-type]
        files = {folder / f"{stem}.npz": archive.getvalue()}
        if picture:
            files[folder / f"{stem}.png"] = draw(printable(source.name), arrays["cells"], voxel_size, point_range)
        _write_all(files, force)
        return list(files)

    def report(message: object) -> None:
        print(printable(f"driveops: {message}"), file=sys.stderr)

    stems = name_outputs(find_scans(inputs))
    failures = 0
    with console.progress(len(stems)) as begin:
        for source, stem in stems.items():
            begin(printable(source))
            try:
                if os.path.isdir(source):
                    os.listdir(source)  # Raises if that is why nothing was found in it.
                    raise ValueError("the folder holds no scan; check its files' extensions")
                with warnings.catch_warnings():
                    warnings.showwarning = lambda message, *_, **__: report(message)
                    written = convert(source, stem)
            except Exception as error:  # Whatever one scan brings about, the others go on.
                failures += 1
                cause = _cause(error, source)
                report(cause if cause.startswith(f"{printable(source)}: ") else f"{source}: {cause}")
            else:
                console.show(printable(f"{source} → {', '.join(map(str, written))}"))
    if failures:
        raise ValueError(f"{failures} of {len(stems)} inputs failed")


def _cause(error: Exception, source: Path) -> str:
    if isinstance(error, OSError) and error.strerror:
        is_about_another = error.filename and os.fspath(error.filename) != str(source)
        return f"{error.filename}: {error.strerror}" if is_about_another else error.strerror
    if isinstance(error, MemoryError):
        return "there is not enough memory for it"
    return str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"


def _check_grid(voxel_size: Triple, point_range: Range) -> None:
    """The library's own errors would show the range as it is after `_from_corner`."""
    if not all(0 < size < math.inf for size in voxel_size):
        raise ValueError(f"--size must be three positive numbers, got {voxel_size}")
    try:
        driveops.voxel_grid_size(voxel_size, _from_corner(point_range))
    except ValueError:
        raise ValueError(
            f"--range must be a lower corner and then an upper one, 1 to {LARGEST_INT} voxels of --size {voxel_size} "
            f"apart along each axis; got {point_range}"
        ) from None


def _from_corner(point_range: Range) -> tuple[float, ...]:
    return 0, 0, 0, *(high - low for low, high in zip(point_range[:3], point_range[3:], strict=True))


def _voxelize(
    points: Tensor, voxel_size: Triple, point_range: Range, max_points: int | None, max_voxels: int | None
) -> dict[str, np.ndarray]:
    positions = points[:, :3]
    limits = tuple(point_range)
    # The operators round a range to f32, which would move one in map coordinates.
    if points.dtype is torch.float64 or max(map(abs, point_range)) > 2**14:
        positions = positions.double() - torch.tensor(point_range[:3], dtype=torch.float64)
        limits = _from_corner(point_range)
    cells = driveops.dynamic_voxelize(positions, voxel_size, limits)
    if not (cells >= 0).any():
        low, high = ([round(value, 1) for value in each.tolist()] for each in points[:, :3].aminmax(dim=0))
        raise ValueError(f"no point is in the range; they reach from {low} to {high}, so give such a --range")
    arrays = {"points": points, "cells": cells}
    if max_points is not None:
        found = driveops.hard_voxelize(
            torch.cat((positions, points), dim=1), voxel_size, limits, max_points, max_voxels
        )
        arrays = found._replace(points=found.points[..., 3:].to(points.dtype))._asdict()
    grid = {
        "voxel_size": voxel_size,
        "point_range": point_range,
        "grid_size": driveops.voxel_grid_size(voxel_size, limits),
    }
    return {name: np.asarray(value) for name, value in (arrays | grid).items()}


def _write_all(files: dict[Path, bytes], force: bool) -> None:
    for path in files:
        path.parent.mkdir(parents=True, exist_ok=True)
        output.check_writable(path, force)
    for path, contents in files.items():
        output.write(path, contents, force)
