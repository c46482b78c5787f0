import struct
import sys

import laspy
import numpy as np
import pytest

from driveops.data import read_scan

POINTS = np.random.default_rng(0).integers([-4000, -4000, -40, 0], [4000, 4000, 40, 65_536], (200, 4)) / [8, 8, 8, 1]
POINTS_START_AT = 96
COUNT_AT = 107


def write(path, points=POINTS, version="1.2", point_format=0):
    cloud = laspy.create(point_format=point_format, file_version=version)
    cloud.add_extra_dim(laspy.ExtraBytesParams("range", "3f8"))
    cloud.header.scales = [0.125] * 3
    cloud.x, cloud.y, cloud.z = points[:, :3].T
    cloud.intensity = points[:, 3].astype(int)
    cloud.write(path)
    return bytearray(path.read_bytes())


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(("version", "point_format"), [("1.1", 1), ("1.2", 3), ("1.3", 1), ("1.4", 6), ("1.4", 8)])
def test_versions_with_extra_bytes(version, point_format, suffix, tmp_path):
    write(path := tmp_path / f"scan{suffix}", POINTS, version, point_format)
    assert read_scan(path).tolist() == POINTS.tolist()


def test_las_1_0(tmp_path):
    """It has two bytes of its own before the points."""
    contents = write(path := tmp_path / "scan.las", version="1.1")
    (start,) = struct.unpack_from("<I", contents, POINTS_START_AT)
    contents[25] = 0
    contents[start:start] = b"\xdd\xcc"
    struct.pack_into("<I", contents, POINTS_START_AT, start + 2)
    path.write_bytes(contents)
    assert read_scan(path).tolist() == POINTS.tolist()


def test_a_highly_compressed_file(tmp_path):
    points = np.tile(POINTS[:1], (300_000, 1))
    contents = write(path := tmp_path / "scan.laz", points)
    assert len(contents) < len(points) / 4
    np.testing.assert_array_equal(read_scan(path), points)


@pytest.mark.parametrize(
    ("name", "count", "cause"),
    [
        ("scan.las", 201, "promises 201 points of 44 bytes, but only 8,800"),
        ("scan.laz", 201, "fewer than the 201 that its header promises"),
        ("scan.laz", 2**32 - 1, "promises 4,294,967,295 points"),
    ],
)
def test_a_count_that_is_too_high(name, count, cause, tmp_path):
    contents = write(path := tmp_path / name)
    struct.pack_into("<I", contents, COUNT_AT, count)
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=cause):
        read_scan(path)


def as_laszip_1(contents, start, table):
    """No chunks, on which lazrs panics."""
    compression = contents.index(b"laszip encoded") + 52
    struct.pack_into("<H", contents, compression, 1)
    struct.pack_into("<I", contents, compression + 12, 0)
    return contents[:start] + contents[start + 8 : table]


def with_too_many_chunks(contents, start, table):
    struct.pack_into("<I", contents, table + 4, 2**32 - 16)
    return contents


def streamed_with_too_many_chunks(contents, start, table):
    """The table's place comes last, so that lazrs is the first to see the count, and aborts."""
    struct.pack_into("<q", contents, start, -1)
    return with_too_many_chunks(contents, start, table) + struct.pack("<q", table)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (as_laszip_1, "LASzip 1"),
        (with_too_many_chunks, "promises 4,294,967,280 chunks"),
        (streamed_with_too_many_chunks, "decoder died.*memory allocation"),
        (lambda contents, start, table: contents[: table - 100], "truncated"),
    ],
)
def test_a_decoder_that_dies_gives_one_line_and_prints_nothing(spoil, cause, tmp_path, capfd):
    contents = write(path := tmp_path / "scan.laz")
    (start,) = struct.unpack_from("<I", contents, POINTS_START_AT)
    (table,) = struct.unpack_from("<q", contents, start)
    path.write_bytes(spoil(contents, start, table))
    with pytest.raises(ValueError, match=rf"^.*{cause}.*\Z"):
        read_scan(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(sys.platform != "linux", reason="the limits are set only on Linux")
def test_a_decoder_that_spins_is_stopped(tmp_path, monkeypatch):
    write(path := tmp_path / "scan.laz")
    (tmp_path / "lazrs.py").write_text("def LazVlr(description):\n    while True:\n        pass\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(ValueError, match=r"decoder died.*CPU time"):
        read_scan(path)
