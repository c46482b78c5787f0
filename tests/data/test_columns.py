"""How many values make a point of a .bin file."""

import numpy as np
import pytest

from driveops.data import read_scan, simulate_street

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def read(tmp_path):
    def write_and_read(rows, dtype="<f4", **options):
        rows.astype(dtype).tofile(tmp_path / "scan.bin")
        return read_scan(tmp_path / "scan.bin", **options).numpy()

    return write_and_read


def sweep(count, lasers=16):
    """(count, 5) as nuScenes has them, from lasers that fire in turn, a low one and then a high one."""
    random = np.random.default_rng(0)
    firing, laser = np.divmod(np.arange(count), lasers)
    ring = laser // 2 + laser % 2 * lasers // 2
    pitch = np.radians(-25 + 35 * ring / lasers)
    bearing = firing * 0.01
    reach = np.minimum(1.8 / np.maximum(-np.tan(pitch), 0.01), 30) + random.normal(0, 0.02, count)
    position = reach * [np.cos(bearing), np.sin(bearing), np.tan(pitch)]
    return np.column_stack((*position, random.integers(256, size=count), ring)).astype("<f4")


def street(count):
    """(count, 3), in no order."""
    return np.random.default_rng(1).normal([0, 0, -1], [20, 20, 0.7], (count, 3))


def room(count):
    return np.random.default_rng(2).random((count, 3)) * [8, 6, 3]


def fractions(count, columns):
    return np.random.default_rng(3).random((count, columns))


LAYOUTS = {
    "3": room,
    "5, with a time": lambda n: np.c_[sweep(n)[:, :4], fractions(n, 1)],
    "6, colours to 255": lambda n: np.c_[room(n), (fractions(n, 3) * 255).round()],
    "6, colours to 1": lambda n: np.c_[room(n), fractions(n, 3)],
    "6, all alike": lambda n: fractions(n, 6),
    "7": lambda n: np.c_[room(n), fractions(n, 4)],
    "8, with normals": lambda n: np.c_[sweep(n)[:, :4], fractions(n, 3) * 2 - 1, fractions(n, 1)],
    "8, padded": lambda n: np.c_[street(n), np.ones(n), fractions(n, 1), np.zeros((n, 3))],
    "10": lambda n: np.c_[sweep(n), fractions(n, 4), np.zeros(n)],
    "68": lambda n: np.c_[street(n), fractions(n, 65)],
}
ARRANGEMENTS = {
    "whole": lambda rows: rows,
    "first 20": lambda rows: rows[:20],
    "first 300": lambda rows: rows[:300],
    "every fourth": lambda rows: rows[::4],
    "shuffled": lambda rows: np.random.default_rng(0).permutation(rows),
    "60 at random": lambda rows: np.random.default_rng(0).permutation(rows)[:60],
    "repeated": lambda rows: np.tile(rows, (3, 1)),
    "100 repeated": lambda rows: np.tile(np.random.default_rng(0).permutation(rows)[:100], (30, 1)),
    "after padding": lambda rows: np.r_[np.zeros((3000, rows.shape[1]), rows.dtype), rows],
    "no intensity": lambda rows: rows * (np.arange(rows.shape[1]) != 3),
}


@pytest.mark.parametrize("dtype", ["<f4", "<f8"])
@pytest.mark.parametrize("count", [20, 2000])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_layouts_need_their_count(layout, count, dtype, read):
    rows = LAYOUTS[layout](count)
    with pytest.raises(ValueError, match="give the number of columns"):
        read(rows, dtype)
    np.testing.assert_array_equal(read(rows, dtype, columns=rows.shape[1]), rows.astype("<f4"))


def test_the_error_suggests_a_count(read):
    with pytest.raises(ValueError, match=r"which may be 6$"):
        read(LAYOUTS["6, colours to 255"](50_000))


@pytest.mark.parametrize("columns", [4, 5])
@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_a_sweep_needs_no_count(arrange, columns, read):
    rows = arrange(sweep(9600)[:, :columns])
    np.testing.assert_array_equal(read(rows), rows)


@pytest.mark.parametrize(("name", "columns"), [("kitti/000008.bin", 4), ("nuscenes/LIDAR_TOP.pcd.bin", 5)])
@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_the_real_scans_need_no_count(arrange, name, columns, read, real_data):
    rows = arrange(np.fromfile(real_data / name, "<f4").reshape(-1, columns))
    np.testing.assert_array_equal(read(rows), rows)
    np.testing.assert_array_equal(read(rows, columns=columns), rows)


def test_the_simulated_street_needs_no_count(read):
    rows = simulate_street().points.numpy()
    np.testing.assert_array_equal(read(rows), rows)


@pytest.mark.parametrize("columns", [4, 5])
@pytest.mark.parametrize("lost", [1, 2, 3])
def test_a_scan_cut_between_values_is_called_truncated(columns, lost, read):
    with pytest.raises(ValueError, match=f"{columns}-column points; it is truncated"):
        read(sweep(4003)[:, :columns].ravel()[:-lost])


def test_a_count_that_is_plainly_wrong_is_obeyed_with_a_warning(read):
    with pytest.warns(UserWarning, match="read as 4 columns, as asked, but it seems to have 5"):
        assert read(sweep(4000), columns=4).shape == (5000, 4)


@pytest.mark.parametrize("count", [1, 1000])
def test_integer_labels_beside_floats(count, read):
    labels = np.random.default_rng(0).integers([1, -1], [70_000, 29], (count, 2))
    floats = np.c_[street(count), fractions(count, 1)].astype("<f4")
    words = np.c_[floats.view("<i4"), labels]
    np.testing.assert_array_equal(read(words, "<i4", columns=6), np.c_[floats, labels])
    with pytest.raises(ValueError, match="give the number of columns"):
        read(words, "<i4")


def test_a_packed_colour_beside_floats(read):
    rows = np.c_[street(100), np.full(100, -1e38)].astype("<f4")
    np.testing.assert_array_equal(read(rows, columns=4), rows)


def test_f64_with_round_coordinates(read):
    rows = np.c_[street(100).round(), fractions(100, 1), np.ones((100, 3))]
    np.testing.assert_array_equal(read(rows, "<f8", columns=7), rows.astype("<f4"))


@pytest.mark.parametrize("dtype", [">f4", "<i4"])
def test_coordinates_of_another_type(dtype, read):
    with pytest.raises(ValueError, match="little-endian f32 or f64"):
        read(np.abs(sweep(1000)) * 100, dtype, columns=5)
