from pathlib import Path

import numpy as np
import pytest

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
