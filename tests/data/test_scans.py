import contextlib
import sys

import laspy
import numpy as np
import plyfile
import pypcd4
import pytest
import torch

from driveops.data import read_scan

POINTS = np.array([[1.5, -2.25, 0.125, 7], [30.75, 4.5, -1.5, 0], [-8.5, 0.25, 2.5, 200]] * 5)
FAR = POINTS + np.array([500_000.005, 4_100_000.005, 0, 0])
NAMES = ("Intensity", "Z", "X", "Y")


def records(points):
    return np.rec.fromarrays(points[:, [3, 2, 0, 1]].T, names=NAMES).view(np.ndarray)


def write_pcd(encoding):
    def write(path, points):
        cloud = pypcd4.PointCloud.from_points(points[:, [3, 2, 0, 1]], NAMES, [np.float64] * 4)
        cloud.save(path, encoding=pypcd4.Encoding(encoding))

    return write


def write_ply(**options):
    return lambda path, points: plyfile.PlyData(
        [plyfile.PlyElement.describe(records(points), "vertex")], **options
    ).write(path)


def write_las(path, points):
    cloud = laspy.create(point_format=0)
    cloud.header.scales, cloud.header.offsets = [0.005] * 3, points[0, :3].round()
    cloud.x, cloud.y, cloud.z, cloud.intensity = *points[:, :3].T, points[:, 3].astype(int)
    cloud.write(path)


def write_npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)


WRITERS = {
    "f64.BIN": lambda path, points: (points + 0).tofile(path),
    "plain.NPY": write_npy,
    "named.npy": lambda path, points: write_npy(path, records(points)),
    **{f"{encoding}.pcd": write_pcd(encoding) for encoding in ("ascii", "binary", "binary_compressed")},
    "text.ply": write_ply(text=True),
    "big-endian.PLY": write_ply(byte_order=">"),
    "scan.las": write_las,
    "scan.laz": write_las,
    "scan.xyz": lambda path, points: np.savetxt(path, points),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_points(name, tmp_path):
    WRITERS[name](path := tmp_path / name, POINTS)
    assert (read_scan(path).dtype, read_scan(path).tolist()) == (torch.float32, POINTS.tolist())
    WRITERS[name](path, FAR)
    np.testing.assert_allclose(read_scan(path), FAR, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_refused_in_one_line(name, tmp_path):
    WRITERS[name](path := tmp_path / name, POINTS)
    whole = path.read_bytes()
    for length in (0, len(whole) - 41):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=rf"^[^\n]*{name}: [^\n]*$"):
            read_scan(path)


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_gives_points_or_a_value_error(name, tmp_path):
    WRITERS[name](path := tmp_path / name, POINTS)
    whole, random = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(0)
    for _ in range(60):
        damaged = whole.copy()
        damaged[random.integers(len(whole), size=3)] = random.integers(256, size=3)
        damaged.tofile(path)
        with contextlib.suppress(ValueError):
            assert read_scan(path)[:, :3].isfinite().all()


@pytest.mark.parametrize(
    ("name", "count"), [("ascii.pcd", b"POINTS "), ("binary.pcd", b"POINTS "), ("text.ply", b"vertex ")]
)
@pytest.mark.parametrize("promised", [b"16", b"99999999999"])
def test_a_header_that_promises_too_much(name, count, promised, tmp_path):
    WRITERS[name](path := tmp_path / name, POINTS)
    path.write_bytes(path.read_bytes().replace(count + b"15", count + promised))
    with pytest.raises(ValueError, match=r"promises|truncated"):
        read_scan(path)


@pytest.mark.parametrize("name", ["ascii.pcd", "text.ply"])
@pytest.mark.parametrize("ending", [" \r\n\r\n", "\r"])
def test_text_formats_from_other_systems(name, ending, tmp_path):
    WRITERS[name](path := tmp_path / name, POINTS)
    path.write_text(
        path.read_text().replace("element", "comment Relevé\nelement").replace("\n", ending), "utf-8-sig", newline=""
    )
    assert read_scan(path).tolist() == POINTS.tolist()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "1.5,2,3\n4,5,6.5",
        "1.5, 2, 3\r\n\r\nnan,nan,nan\r\n4, 5, 6.5\r\n",
        "Relevé de x y z\n\nZ [m];Name;X (m);y;\n3;a;1,5;2;\n;;;;\n;b;;;\n6,5;c;4;5;",
        "2\n1,5  2 3\n4 5\t6,5",
        '//X,Y,Z\n"1,5",2,3\n# a remark\n4,5,"6,5"',
        "x\ty\tz\n1.5\t2\t3\n4\t5\t6.5",
        "//X Y Z R G B Volume_density_(r=3)\n2\n1.5 2 3 0 0 0 nan\n4 5 6.5 9 9 9 0.1\n",
        '"X"|"Y"|"Z"|"GpsTime"\n1.5|2|3|9\n4|5|6.5|9',
        "2024\n1.5 2 3\n4 5 6.5",
    ],
)
def test_text_as_people_save_it(text, encoding, tmp_path):
    (tmp_path / "scan.CSV").write_text(text, encoding, newline="")
    assert read_scan(tmp_path / "scan.CSV").tolist() == [[1.5, 2, 3], [4, 5, 6.5]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y,z\n1,5,2,3", "line 2 has 4 values, not 3"),
        ("x;y;z\n1,5;1.234;3", "one kind of decimal mark"),
        ("id,a,b,c\n1,2,3,4", "neither a point nor a header"),
        ("1,2,oops\n4,5,6", "neither a point nor a header"),
        ("x,y,z,X\n1,2,3,4", "more than one column named x"),
        ("x,y,z\n", "no finite point"),
        ("x,y,z\n1,2,3\n#DIV/0!,2,3", "line 3 has '#DIV/0!'"),
        ("hello", "no line of three or more numbers"),
        ("//X,Y,Z\n3\n1,2,3\n4,5,6", "line 2 has only the number 3, but 2 points follow"),
        ("1 2 3\n45", "line 2 has only the number 45, but 0 points follow"),
        ("ncols 3\nnrows 1\n1 2 3", "Esri grid"),
        pytest.param("(" * 200_000 + " " * 200_000 + "x", "no line of three", id="a long line"),
    ],
)
def test_text_that_is_ambiguous(text, cause, tmp_path):
    (tmp_path / "scan.txt").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_scan(tmp_path / "scan.txt")


def test_pts_counts_each_block(tmp_path):
    (path := tmp_path / "scan.pts").write_text("1\r\n1 2 3 -900\r\n2\r\n4 5 6 7\r\n8 9 10 11\r\n")
    assert read_scan(path).tolist() == [[1, 2, 3, -900], [4, 5, 6, 7], [8, 9, 10, 11]]
    path.write_text("2\n1 2 3 -900\n")
    with pytest.raises(ValueError, match="line 1 has only the number 2, but 1 points follow"):
        read_scan(path)


@pytest.mark.parametrize("name", ["plain.NPY", "binary.pcd", "big-endian.PLY", "scan.las"])
@pytest.mark.parametrize("misnomer", ["scan.bin", "scan.csv"])
def test_a_file_under_another_extension_is_called_what_it_is(name, misnomer, tmp_path):
    WRITERS[name](path := tmp_path / name, POINTS)
    with pytest.raises(ValueError, match=f"name it {path.suffix.lower()}"):
        read_scan(path.rename(tmp_path / misnomer))


@pytest.mark.parametrize(("name", "module"), [("binary_compressed.pcd", "lzf"), ("scan.laz", "lazrs")])
def test_a_missing_decoder_is_named(name, module, tmp_path, monkeypatch):
    WRITERS[name](path := tmp_path / name, POINTS)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=f"needs {module}; install"):
        read_scan(path)


def test_an_npy_header_that_promises_too_much(tmp_path):
    with (path := tmp_path / "scan.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 4)})
    with pytest.raises(ValueError, match="promises more than it holds"):
        read_scan(path)


def test_nothing_is_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    np.save(tmp_path / "scan.npy", np.array([[Trap()] * 3]))
    with pytest.raises(ValueError, match="NumPy file of numbers"):
        read_scan(tmp_path / "scan.npy")
    assert not (tmp_path / "sprung").exists()
