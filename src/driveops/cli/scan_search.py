"""Which scans the inputs of `driveops voxelize` stand for, and what their outputs are called."""

import collections
import os
from pathlib import Path

from driveops.data.scans.read import READERS

_OUTPUT_SUFFIXES = (".npz", ".png")
_LONGEST_NAME = 255  # Bytes, on the usual file systems.


def find_scans(inputs: list[Path]) -> dict[Path, Path]:
    """Each scan, with its name counted from its input. An input that gives none stands for itself, to be reported."""
    names: dict[Path, Path] = {}
    for given in inputs:
        found = sorted(_search(given)) if os.path.isdir(given) else []
        names |= {each: each.relative_to(given) for each in found} or {given: Path(given.name or "scan")}
    return names


def _search(top: Path) -> list[Path]:
    """Whatever is named as a scan, and the folders that cannot be listed. Links to folders may loop, and are left."""
    found = []
    folders = [top]
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    path = folder / entry.name
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(path)
                    elif path.suffix.lower() in READERS and entry.name[0] != "." and not os.path.isdir(path):
                        found.append(path)
        except OSError:
            found.append(folder)
    return found


def name_outputs(names: dict[Path, Path]) -> dict[Path, str]:
    """Each scan's outputs, without their suffix. Scans that would share a name get their extension, then a number."""
    plain = {source: os.path.splitext(name)[0] for source, name in names.items()}
    uses = collections.Counter(stem.casefold() for stem in plain.values())
    folders = {
        str(folder).casefold()
        for parent in {name.parent for name in names.values()}
        for folder in (parent, *parent.parents)
    }
    taken = {os.path.splitext(folder)[0] for folder in folders if folder.endswith(_OUTPUT_SUFFIXES)}
    numbers = collections.Counter[str]()
    stems = {}
    for source, name in names.items():
        base = str(name) if uses[plain[source].casefold()] > 1 else plain[source]
        stem = _fitted(base, "")
        shared = stem.casefold()
        while stem.casefold() in taken:
            numbers[shared] += 1
            stem = _fitted(base, f"-{numbers[shared] + 1}")
        stems[source] = stem
        taken.add(stem.casefold())
    return stems


def _fitted(base: str, ending: str) -> str:
    """The two joined, with the file's name cut short if a suffix would not fit after them."""
    folder, name = os.path.split(base)
    name = name[:_LONGEST_NAME]
    while len(os.fsencode(name + ending + _OUTPUT_SUFFIXES[0])) > _LONGEST_NAME:
        name = name[:-1]
    return os.path.join(folder, name + ending)
