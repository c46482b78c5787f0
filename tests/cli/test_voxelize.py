import errno
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from driveops.cli import main

GRID = ("--size", 1, 1, 1, "--range", -2, -2, -2, 2, 2, 2)


def write(name, text="0.5,-1,1\n9,9,9\n0.6,-1,1\n"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


def written(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def test_dynamic_and_hard(driveops_command):
    assert driveops_command("voxelize", write("a.csv"), *GRID, "--picture", "-o", "out")[0] == 0
    assert written("out") == ["a.npz", "a.png"]
    assert np.load("out/a.npz")["cells"].tolist() == [[2, 1, 3], [-1, -1, -1], [2, 1, 3]]
    assert driveops_command("voxelize", "a.csv", *GRID, "--hard", "--max-points", 1)[0] == 0
    assert [np.load("a.npz")[name].tolist() for name in ("points", "counts", "grid_size")] == [
        [[[0.5, -1, 1]]],
        [1],
        [4] * 3,
    ]


def test_a_bad_file_stops_nothing_and_names_do_not_collide(driveops_command):
    inputs = [
        write("one/a.csv"),
        write("bad.csv", ""),
        "gone.csv",
        write("two/a.csv"),
        write("tree/deep/b.xyz", "1 1 1")[:4],
    ]
    assert driveops_command("voxelize", *inputs, *GRID, "-o", "out")[0] == "driveops: 2 of 5 inputs failed"
    assert written("out") == ["a.csv-2.npz", "a.csv.npz", "deep/b.npz"]


@pytest.fixture
def voxelize(monkeypatch, capsys, tmp_path):
    """Gives the exit status, the lines of results, and the lines of complaint."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["driveops", "voxelize", *map(str, (*arguments, *GRID, "-o", "out"))])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        complaints = [line for line in printed.err.splitlines() if not line.startswith("[")]
        return stopped.value.code, printed.out.splitlines(), complaints

    return run


@pytest.mark.filterwarnings("error")
def test_any_name_is_one_line_and_one_picture(voxelize):
    stems = ["[bold red]:smile:[", os.fsdecode(b"caf\xe9"), "two\nlines", "点云$\\x$", "n" * 251]
    for stem in stems:
        write(f"in/{stem}.csv")
    status, results, complaints = voxelize("in", "--picture")
    assert (status, complaints) == (0, [])
    assert written("out") == sorted(stem + suffix for stem in stems for suffix in (".npz", ".png"))
    shown = ["[bold red]:smile:[", "caf\\udce9", "n" * 251, "two\\nlines", "点云$\\x$"]
    assert results == [f"in/{stem}.csv → out/{stem}.npz, out/{stem}.png" for stem in shown]


def test_outputs_collide_with_nothing(voxelize):
    long = "é" * 125
    for name in (f"{long}.csv", f"{long}.txt", "a.csv", "a.npz/b.csv", "c.csv/d.csv"):
        write(f"in/{name}")
    assert voxelize("in")[0] == 0
    assert written("out") == ["a-2.npz", "a.npz/b.npz", "c.csv/d.npz", f"{long[1:]}-2.npz", f"{long}..npz"]


def test_what_is_no_readable_file_is_reported(voxelize, monkeypatch):
    write("in/z.csv")
    write("in/locked/a.csv")
    os.mkfifo("in/pipe.bin")
    os.symlink("gone", "in/broken.bin")
    os.symlink("loop.bin", "in/loop.bin")
    os.symlink(".", "in/again")

    def locking(list_folder):  # No mode locks root out.
        def locked(folder):
            if str(folder).endswith("locked"):
                raise PermissionError(errno.EACCES, "Permission denied", str(folder))
            return list_folder(folder)

        return locked

    for name in ("scandir", "listdir"):
        monkeypatch.setattr(os, name, locking(getattr(os, name)))
    status, results, complaints = voxelize("in", too_long := "n" * 300 + ".bin")
    assert (status, results) == ("driveops: 5 of 6 inputs failed", ["in/z.csv → out/z.npz"])
    assert complaints == [
        "driveops: in/broken.bin: it is a broken link to gone",
        "driveops: in/locked: Permission denied",
        f"driveops: in/loop.bin: {os.strerror(errno.ELOOP)}",
        "driveops: in/pipe.bin: expected a file, got a pipe, a socket or a device",
        f"driveops: {too_long}: {os.strerror(errno.ENAMETOOLONG)}",
    ]


def test_a_doubtful_column_count_is_one_line(voxelize):
    (np.random.default_rng(0).random((400, 6)) * [1, 1, 1, 99, 99, 99]).astype("<f4").tofile("a.bin")
    status, _, complaints = voxelize("a.bin", "--columns", 4)
    assert (status, complaints) == (0, ["driveops: a.bin: read as 4 columns, as asked, but it seems to have 6"])


def test_nothing_is_replaced_unasked(driveops_command):
    write("a.png", "mine")
    assert driveops_command("voxelize", write("a.csv"), *GRID, "--picture")[0] != 0
    assert (written("."), Path("a.png").read_text()) == (["a.csv", "a.png"], "mine")
    assert driveops_command("voxelize", "a.csv", *GRID, "--picture", "--force")[0] == 0


def test_map_coordinates_keep_their_centimetres(driveops_command):
    grid = ("--size", 0.02, 0.02, 1, "--range", 500_000.1, 4_100_000.1, 0, 500_001.1, 4_100_001.1, 1)
    assert (
        driveops_command("voxelize", write("a.xyz", "500000.13 4100000.19 0.5"), *grid, "--hard", "--max-points", 1)[0]
        == 0
    )
    assert [np.load("a.npz")[name].tolist() for name in ("cells", "points")] == [
        [[1, 4, 0]],
        [[[500_000.13, 4_100_000.19, 0.5]]],
    ]
    assert "map coordinates" in driveops_command("demo", "a.xyz")[0]


@pytest.mark.parametrize(
    ("scan", "preset", "voxels"),
    [("kitti", "kitti-pillars", 3945), ("kitti", "kitti-voxels", 13_092), ("nuscenes", "nuscenes-voxels", 17_509)],
)
def test_the_real_scans(scan, preset, voxels, real_data, driveops_command):
    assert driveops_command("voxelize", real_data / scan, "--preset", preset, "--hard")[0] == 0
    (name,) = written(".")
    assert len(np.load(name)["cells"]) == voxels
