"""frame.json: a scan, its cameras and its boxes. docs/command-line.md has the format."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from driveops.data.frame import Camera, Frame
from driveops.data.scans.fields import without_loss
from driveops.data.scans.read import read_scan

_MOST_PIXELS = 64_000_000  # Of one image.
_MOST_CAMERAS = 32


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
    contents = path.read_bytes()
    try:
        fields = json.loads(contents)
    except (ValueError, RecursionError) as error:
        cause = error if contents.strip() else "the file is empty"
        raise ValueError(f"{path}: {cause}; save it whole as UTF-8 JSON, without comments or trailing commas") from None

    document = _Entry(fields, path, "")
    boxes, cameras = document.entries("boxes"), document.entries("cameras")
    if len(cameras) > _MOST_CAMERAS:
        raise ValueError(f"{path}: expected at most {_MOST_CAMERAS} cameras, got {len(cameras)}; list fewer")
    return Frame(
        points=read_scan(document.file("lidar"), columns=columns),
        cameras=tuple(_read_camera(camera) for camera in cameras),
        boxes=torch.stack([box.numbers("box", (7,)) for box in boxes]) if boxes else torch.zeros(0, 7),
        labels=tuple(box.text("label") for box in boxes),
    )


def _read_camera(camera: "_Entry") -> Camera:
    intrinsics, lidar_to_camera = camera.numbers("intrinsics", (3, 3)), camera.numbers("lidar_to_camera", (4, 4))
    return Camera(camera.text("name"), intrinsics, lidar_to_camera, _read_image(camera.file("image")))


def _read_image(file: Path) -> Tensor:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file) as image:
            if image.width * image.height > _MOST_PIXELS:
                raise ValueError(f"expected at most {_MOST_PIXELS:,} pixels, got {image.size}; scale it down")
            if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white.
                pixels = (np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8)[..., None].repeat(3, axis=2)
            else:
                pixels = np.array(image.convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{file}: cannot be read as an image: {error}") from None
    return torch.from_numpy(pixels).permute(2, 0, 1)


class _Entry:
    """A JSON object whose errors say where in the file it stands."""

    def __init__(self, fields: Any, path: Path, place: str) -> None:
        if not isinstance(fields, dict):
            raise ValueError(f"{path}: {place.rstrip('.') or 'the file'} must be an object, got {fields!r:.60}")
        self._fields, self._path, self._place = {key.lower(): value for key, value in fields.items()}, path, place

    def text(self, key: str) -> str:
        value = self._fields.get(key)
        if not isinstance(value, str) or not value.strip():
            raise self._wrong(key, "a string")
        return value.strip()

    def file(self, key: str) -> Path:
        file = self._path.parent / self.text(key).replace("\\", "/")
        if not file.is_file():
            raise self._wrong(key, f"the name of a file, counted from {self._path.parent.resolve()}")
        return file

    def numbers(self, key: str, shape: tuple[int, ...]) -> Tensor:
        """A number may be written as a string."""
        try:
            values = np.array(self._fields[key], dtype=np.float64)
        except (KeyError, TypeError, ValueError, OverflowError):
            values = None
        if values is None or values.shape != shape or not np.isfinite(values).all():
            raise self._wrong(key, "×".join(map(str, shape)) + " finite numbers")
        return torch.from_numpy(without_loss(values, slice(None)))

    def entries(self, key: str) -> list["_Entry"]:
        items = [] if self._fields.get(key) is None else self._fields[key]
        if not isinstance(items, list):
            raise self._wrong(key, "a list")
        return [_Entry(item, self._path, f"{self._place}{key}[{index}].") for index, item in enumerate(items)]

    def _wrong(self, key: str, expected: str) -> ValueError:
        found = f"{self._fields[key]!r:.60}" if key in self._fields else "nothing"
        return ValueError(f"{self._path}: {self._place}{key} must be {expected}, got {found}")
