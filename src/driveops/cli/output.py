"""Files that appear whole or not at all, and replace nothing unless asked to."""

import itertools
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path


def choose_paths(chosen: Path | None, default_stem: str, suffixes: Sequence[str], force: bool) -> list[Path]:
    """One path for each suffix, checked before any work is done. Default names are numbered until they are free."""
    if chosen is None:
        for number in itertools.count(1):
            paths = [Path(default_stem + (f"-{number}" if number > 1 else "") + suffix) for suffix in suffixes]
            if force or not any(os.path.lexists(path) for path in paths):
                break
    else:
        if chosen.suffix.lower() != suffixes[0]:
            raise ValueError(f"--output must end in {suffixes[0]}, got {chosen}")
        paths = [chosen, *(chosen.with_suffix(suffix) for suffix in suffixes[1:])]
    for path in paths:
        check_writable(path, force)
    return paths


def check_writable(path: Path, force: bool) -> None:
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)) or os.path.isdir(path):
        raise ValueError(f"{path}: expected a file name in a folder that exists and can be written to")
    if os.path.lexists(path) and not force:
        raise ValueError(f"{path} exists; choose another name, or pass --force to replace it")


def write(path: Path, contents: bytes, force: bool) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".driveops-") as staging:
        draft = Path(staging) / "draft"
        draft.write_bytes(contents)
        check_writable(path, force)  # Again: the work may have taken minutes.
        draft.replace(path)
