"""frame.json: a scan, its cameras and its boxes. docs/files.md has the format."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driveops.data.files import check_is_file, printable
from driveops.data.frame import Camera, Frame
from driveops.data.images import read_images
from driveops.data.scans.fields import without_loss
from driveops.data.scans.read import read_scan

_MOST_CAMERAS = 32
_BOX_COLUMNS = 7


def read_frame(path: str | os.PathLike[str], *, columns: int | None = None) -> Frame:
    """A frame from a frame.json, from the folder that holds one, or from a bare scan.

    Args:
        columns: As for `read_scan`.
    """
    path = Path(path)
    if path.is_dir():
        path = max((each for each in path.iterdir() if each.name.lower() == "frame.json"), default=path / "frame.json")
    if path.suffix.lower() != ".json":
        return Frame(read_scan(path, columns=columns))
    check_is_file(path)
    contents = path.read_bytes()
    try:
        fields = json.loads(contents)
    except (ValueError, RecursionError) as error:
        cause = error if contents.strip() else "the file is empty"
        raise ValueError(
            f"{printable(path)}: {cause}; save it whole as UTF-8 JSON, without comments or trailing commas"
        ) from None

    document = _Entry(fields, path, "")
    boxes, cameras = document.entries("boxes"), document.entries("cameras")
    if len(cameras) > _MOST_CAMERAS:
        raise ValueError(f"{printable(path)}: expected at most {_MOST_CAMERAS} cameras, got {len(cameras)}; list fewer")
    return Frame(
        points=read_scan(document.file("lidar"), columns=columns),
        cameras=_read_cameras(cameras),
        boxes=_read_boxes(boxes),
        labels=tuple(box.text("label") for box in boxes),
    )


def _read_boxes(entries: list["_Entry"]) -> Tensor:
    """All have as many columns as the first."""
    if not entries:
        return torch.zeros(0, _BOX_COLUMNS)
    columns = max(_BOX_COLUMNS, entries[0].length("box"))
    return torch.stack([entry.numbers("box", (columns,), extras=columns - _BOX_COLUMNS) for entry in entries])


def _read_cameras(entries: list["_Entry"]) -> tuple[Camera, ...]:
    images = read_images([entry.file("image") for entry in entries])
    return tuple(
        Camera(entry.text("name"), entry.numbers("intrinsics", (3, 3)), entry.numbers("lidar_to_camera", (4, 4)), image)
        for entry, image in zip(entries, images, strict=True)
    )


class _Entry:
    """A JSON object whose errors say where in the file it stands."""

    def __init__(self, fields: Any, path: Path, place: str) -> None:
        if not isinstance(fields, dict):
            raise ValueError(
                f"{printable(path)}: {place.rstrip('.') or 'the file'} must be an object, got {fields!r:.60}"
            )
        self._fields = {key.lower(): value for key, value in fields.items()}
        self._path = path
        self._place = place

    def text(self, key: str) -> str:
        value = self._fields.get(key)
        if not isinstance(value, str) or not value.strip():
            raise self._wrong(key, "a string")
        return value.strip()

    def file(self, key: str) -> Path:
        file = self._path.parent / self.text(key).replace("\\", "/")
        if not os.path.isfile(file):
            raise self._wrong(key, f"the name of a file, counted from {printable(self._path.parent.resolve())}")
        return file

    def length(self, key: str) -> int:
        """Of a list; 0 for anything else."""
        value = self._fields.get(key)
        return len(value) if isinstance(value, list) else 0

    def numbers(self, key: str, shape: tuple[int, ...], extras: int = 0) -> Tensor:
        """A number may be written as a string. The last `extras` may be unknown, as nuScenes' velocities can be."""
        known = slice(shape[-1] - extras)
        try:
            values = np.array(self._fields[key], dtype=np.float64)
        except (KeyError, TypeError, ValueError, OverflowError):
            values = None
        if values is None or values.shape != shape or not np.isfinite(values[..., known]).all():
            more = f" and {extras} more, as in the first box" if extras else ""
            raise self._wrong(key, "×".join(map(str, (*shape[:-1], known.stop))) + f" finite numbers{more}")
        return torch.from_numpy(without_loss(values, known))

    def entries(self, key: str) -> list["_Entry"]:
        items = [] if self._fields.get(key) is None else self._fields[key]
        if not isinstance(items, list):
            raise self._wrong(key, "a list")
        return [_Entry(item, self._path, f"{self._place}{key}[{index}].") for index, item in enumerate(items)]

    def _wrong(self, key: str, expected: str) -> ValueError:
        found = f"{self._fields[key]!r:.60}" if key in self._fields else "nothing"
        return ValueError(f"{printable(self._path)}: {self._place}{key} must be {expected}, got {found}")
