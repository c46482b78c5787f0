"""The headers are those of PCL and PDAL; the bodies are laid out by hand."""

import struct

import lzf
import numpy as np
import pytest

from driveops.data import read_scan

POINTS = [[1.5, -2.25, 0.125, 7], [30.75, 4.5, -1.5, 200]]
TEXT = b"1.5 -2.25 0.125 7\n30.75 4.5 -1.5 200\n"
PLAIN = "FIELDS x y z intensity|SIZE 4 4 4 4|TYPE F F F F"
PADDED = "FIELDS x y z _ intensity _|SIZE 4 4 4 1 4 1|TYPE F F F U F U|COUNT 1 1 1 4 1 0|POINTS 2"


def packed(layout):
    return b"".join(struct.pack(layout, *point) for point in POINTS)


def compressed(contents):
    body = lzf.compress(contents, 2 * len(contents) + 16)
    return struct.pack("<II", len(body), len(contents)) + body


@pytest.fixture
def read(tmp_path):
    def write_and_read(header, body):
        path = tmp_path / ("scan.ply" if header.startswith("ply") else "scan.pcd")
        path.write_bytes(header.replace("|", "\n").encode() + b"\n" + body)
        return read_scan(path).tolist()

    return write_and_read


PCD_FILES = {
    "version .5": (f"# .PCD v.5|VERSION .5|{PLAIN}|COUNT 1 1 1 1|WIDTH 2|HEIGHT 1|POINTS 2|DATA ascii", TEXT),
    "before versions": ("COLUMNS x y z intensity|POINTS 2|DATA ascii", TEXT),
    "organised": (f"{PLAIN}|WIDTH 2|HEIGHT 2|DATA ascii", TEXT + b"nan nan nan 0\n" * 2),
    "padding of count 0, and slack": (f"{PADDED}|DATA binary", packed("<3f4xf") + bytes(3000)),
    "padding that text leaves out": (f"{PADDED}|DATA ascii", TEXT),
    "padding that compression leaves out": (
        f"{PADDED}|DATA binary_compressed",
        compressed(np.array(POINTS, "<f4").T.tobytes()),
    ),
    "padding backwards": (
        "FIELDS x y z _ intensity _ normal_x _|SIZE 4 4 4 1 4 1 4 1|TYPE F F F U F U F U|COUNT 1 1 1 20 1 -20 1 28"
        "|POINTS 2|DATA binary",
        packed("<3f20xf12x"),
    ),
    "a histogram first": (
        "FIELDS fpfh x y z intensity|SIZE 4 4 4 8 2|TYPE F F F F U|COUNT 33 1 1 1 1|POINTS 2|DATA binary",
        packed("<132x2fdH"),
    ),
}


@pytest.mark.parametrize("name", PCD_FILES)
def test_pcd(name, read):
    assert read(*PCD_FILES[name]) == POINTS


def test_a_highly_compressed_pcd(read):
    body = compressed(np.zeros((4, 50_000), "<f4").tobytes())
    assert len(body) < 10_000
    assert read(f"{PLAIN}|POINTS 50000|DATA binary_compressed", body) == [[0] * 4] * 50_000


@pytest.mark.parametrize(
    ("rest", "body", "cause"),
    [
        ("COUNT 1 1 30000000 1|POINTS 2|DATA ascii", TEXT, "promises 30,000,003 values a point, but its lines have 4"),
        ("COUNT 1 1 30000000 1|POINTS 2|DATA binary", packed("<4f"), "2 points of 120,000,012 bytes, but only 32"),
        ("POINTS 250000000|DATA binary_compressed", struct.pack("<II2x", 2, 4 * 10**9), "do not unpack to"),
        ("POINTS 3|DATA binary_compressed", compressed(packed("<4f")), "48 bytes, but they unpack to 32"),
        ("COUNT 1 1|POINTS 2|DATA ascii", TEXT, "4 FIELDS, but 2 values of COUNT"),
        ("POINTS 2|DATA zstd", TEXT, "gives DATA as 'zstd'"),
        ("POINTS 0|DATA binary", b"", "no finite point"),
    ],
)
def test_a_pcd_error_names_the_cause(rest, body, cause, read):
    with pytest.raises(ValueError, match=cause):
        read(f"{PLAIN}|{rest}", body)


XYZ = "element vertex 2|property float x|property float y|property float z"
WITH_PADDING = f"{XYZ}|property list uint uchar _|property float intensity|property list uint uchar _|element face 0"
WITH_CAMERA = f"{XYZ}|property uint8 intensity|element face 0|element camera 1|property double focal|property double k1"


@pytest.mark.parametrize("body", [b"1.5 -2.25 0.125 2 0 0 7 1 0\n", b"2 1 1.5 -2.25 0.125 0 0 7 0\n"])
def test_pcls_padding_in_ply(body, read):
    assert read(f"ply|format ascii 1.0|comment PCL generated|{WITH_PADDING}|end_header", body * 2) == POINTS[:1] * 2


def test_a_camera_is_never_taken_for_a_point(read):
    header = f"ply|format binary_little_endian 1.0|{WITH_CAMERA}|end_header"
    body = packed("<3fB") + bytes(16)
    assert read(header, body) == POINTS
    with pytest.raises(ValueError, match="promises 1 camera rows of 16 bytes, but only 3"):
        read(header.replace("vertex 2", "vertex 3"), body)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("lengths", [(3, 3), (1, 4), (4, 0)], ids=str)
def test_lists_before_and_among_the_vertices(encoding, lengths, read):
    def row(layout, *values):
        if encoding == "ascii":
            return " ".join(map(str, values)).encode() + b"\n"
        return struct.pack((">" if "big" in encoding else "<") + layout, *values)

    header = (
        f"ply|format {encoding} 1.0|element face 2|property list uchar int vertex_indices|element vertex 2"
        "|property float x|property list ushort int seen_by|property double y|property float z"
        "|property uchar intensity|end_header"
    )
    faces = [row(f"B{length}i", length, *range(length)) for length in lengths]
    vertices = [
        row(f"fH{length}idfB", x, length, *range(length), *rest)
        for (x, *rest), length in zip(POINTS, lengths, strict=True)
    ]
    assert read(header, b"".join(faces + vertices)) == POINTS


@pytest.mark.parametrize(
    ("elements", "cause"),
    [
        (f"{XYZ}|element face 99999999999|property list uchar int vertex_indices", "promises 99,999,999,999 face rows"),
        (f"{XYZ}|property list uint double samples", "a list of its element vertex runs past its end"),
        (f"{XYZ}|property half intensity", "'property half intensity', which PLY does not allow"),
        ("element face 0", "no element named vertex"),
    ],
)
def test_a_ply_error_names_the_cause(elements, cause, read):
    with pytest.raises(ValueError, match=cause):
        read(f"ply|format binary_little_endian 1.0|{elements}|end_header", packed("<4f"))
