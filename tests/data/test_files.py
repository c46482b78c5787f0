import json
import os
import struct

import numpy as np
import pytest
import torch
from PIL import Image

from driveops.data import read_frame, read_scan


def scan(columns):
    """20 points, so that the size fits both layouts."""
    points = np.random.default_rng(0).normal(size=(20, columns)).astype("<f4")
    points[:, 3:] = np.arange(20)[:, None] / (20 if columns == 4 else 1)
    return points


@pytest.mark.parametrize("columns", [4, 5])
def test_columns_are_told_by_content(columns, tmp_path):
    scan(columns).tofile(tmp_path / "SCAN.BIN")
    assert read_scan(tmp_path / "SCAN.BIN").tolist() == scan(columns).tolist()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(b"", "empty"), (scan(5).tobytes()[:-6], "truncated"), (bytes(80), "cannot tell"), (b"abc", "truncated")],
)
def test_bad_scans(contents, cause, tmp_path):
    (tmp_path / "scan.bin").write_bytes(contents)
    with pytest.raises(ValueError, match=f"scan.bin: .*{cause}"):
        read_scan(tmp_path / "scan.bin")


def test_columns_may_be_given(tmp_path):
    scan(6).tofile(tmp_path / "scan.bin")
    assert read_scan(tmp_path / "scan.bin", columns=6).shape == (20, 6)


@pytest.fixture
def document(tmp_path):
    scan(4).tofile(tmp_path / "scan.bin")
    Image.new("RGB", (8, 4), (9, 8, 7)).save(tmp_path / "up.png")
    camera = {"name": "up", "image": "up.png", "intrinsics": [[2, 0, 4], [0, 2, 2], [0, 0, 1]]}
    camera["lidar_to_camera"] = np.eye(4).tolist()
    return {"lidar": "scan.bin", "cameras": [camera], "boxes": [{"label": "vélo", "box": [1, 2, 3, 4, 5, 6, 0.5]}]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_frame(document, encoding, tmp_path):
    (tmp_path / "frame.json").write_text(json.dumps(document, ensure_ascii=False), encoding)
    frame = read_frame(tmp_path)
    assert (len(frame.points), frame.labels, frame.boxes.tolist()) == (20, ("vélo",), [[1, 2, 3, 4, 5, 6, 0.5]])
    (camera,) = frame.cameras
    assert camera.image[:, 0, 0].tolist() == [9, 8, 7]
    assert camera.project(torch.tensor([[1.0, -1, 2], [0, 0, -2]])).tolist() == [[0.625, 0.25], [-1, -1]]


def test_a_camera_in_map_coordinates(document, tmp_path):
    document["cameras"][0]["lidar_to_camera"][0][3] = -4_100_000.1
    (tmp_path / "frame.json").write_text(json.dumps(document))
    (camera,) = read_frame(tmp_path).cameras
    point = torch.tensor([4_100_001.1, -1, 2], dtype=torch.float64)
    assert camera.project(point).tolist() == pytest.approx([0.625, 0.25])


def test_boxes_with_velocities(document, tmp_path):
    document["boxes"] = [{"label": "car", "box": [1, 2, 3, 4, 5, 6, 0.5, *each]} for each in ((8, 9), (None, None))]
    (tmp_path / "frame.json").write_text(json.dumps(document))
    boxes = read_frame(tmp_path).boxes
    assert (boxes.shape, boxes.dtype, boxes[0, 7:].tolist()) == ((2, 9), torch.float32, [8, 9])
    assert boxes[1, 7:].isnan().all()
    document["boxes"][1]["box"].pop()
    (tmp_path / "frame.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"boxes\[1\].box must be 7 finite numbers and 2 more"):
        read_frame(tmp_path)


def test_a_frame_as_people_type_it(document, tmp_path):
    typed = {"Boxes": [{"BOX": ["1", 2, 3, 4, 5, 6, "0.5"], "label": " car "}], "LiDAR": ".\\scan.bin "}
    (tmp_path / "FRAME.JSON").write_text(json.dumps(typed, indent=1), newline="\r\n")
    frame = read_frame(tmp_path)
    assert (len(frame.points), frame.labels, frame.boxes.tolist()) == (20, ("car",), [[1, 2, 3, 4, 5, 6, 0.5]])


@pytest.mark.parametrize(("text", "cause"), [("", "empty"), ('{"lidar": "a",}', "line 1"), ('{"lid', "line 1")])
def test_what_is_no_json(text, cause, tmp_path):
    (tmp_path / "frame.json").write_text(text)
    with pytest.raises(ValueError, match=f"frame.json: .*{cause}.*; save it whole"):
        read_frame(tmp_path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d.pop("lidar"), "lidar must be a string, got nothing"),
        (lambda d: d.update(lidar="gone.bin"), "lidar must be the name of a file"),
        (lambda d: d.update(cameras={}), "cameras must be a list"),
        (lambda d: d["cameras"][0].update(intrinsics=[1, 2]), r"cameras\[0\].intrinsics must be 3×3 finite numbers"),
        (lambda d: d["cameras"][0].update(image="scan.bin"), "cannot be read as an image"),
        (lambda d: d["boxes"][0].update(box=["a"] * 7), r"boxes\[0\].box must be 7 finite numbers"),
        (lambda d: d.update(cameras=d["cameras"] * 33), "at most 32 cameras, got 33"),
        (lambda d: d["boxes"].append(3), r"boxes\[1\] must be an object"),
    ],
)
def test_bad_frames(document, spoil, message, tmp_path):
    spoil(document)
    (tmp_path / "frame.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=message):
        read_frame(tmp_path / "frame.json")


@pytest.mark.filterwarnings("error")
def test_a_huge_image_is_refused_before_it_is_decoded(document, tmp_path):
    Image.new("1", (10_000, 10_000)).save(tmp_path / "up.png")
    (tmp_path / "frame.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"up.png.*at most 64,000,000 pixels"):
        read_frame(tmp_path)


def test_an_image_that_promises_more_than_it_holds(document, tmp_path):
    Image.new("RGB", (8, 4)).save(path := tmp_path / "up.png", format="JPEG")
    path.write_bytes(path.read_bytes().replace(struct.pack(">BHH", 8, 4, 8), struct.pack(">BHH", 8, 8000, 8000)))
    (tmp_path / "frame.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"up.png.*promises \(8000, 8000\) pixels"):
        read_frame(tmp_path)


def test_a_small_file_may_hold_a_large_image_but_not_gigabytes(document, tmp_path):
    Image.new("1", (3000, 3000)).save(tmp_path / "up.png", optimize=True)
    (tmp_path / "frame.json").write_text(json.dumps(document))
    assert read_frame(tmp_path).cameras[0].image.shape == (3, 3000, 3000)
    (tmp_path / "frame.json").write_text(json.dumps(document | {"cameras": document["cameras"] * 32}))
    with pytest.raises(ValueError, match="promise 288,000,000 pixels"):
        read_frame(tmp_path)


@pytest.mark.parametrize("name", ["scan.bin", "frame.json"])
def test_a_pipe_is_not_waited_for(name, tmp_path):
    os.mkfifo(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}: expected a file, got a pipe"):
        read_frame(tmp_path / name)


def test_sixteen_bit_grey_keeps_its_shade(document, tmp_path):
    Image.fromarray(np.full((4, 8), 0x4000, np.uint16)).save(tmp_path / "up.png")
    (tmp_path / "frame.json").write_text(json.dumps(document))
    assert read_frame(tmp_path).cameras[0].image.unique().tolist() == [0x40]


def test_real_frames(real_data):
    nuscenes, kitti = read_frame(real_data / "nuscenes"), read_frame(real_data / "kitti")
    assert (nuscenes.points.shape, len(nuscenes.cameras), len(nuscenes.boxes)) == ((34_688, 5), 6, 69)
    assert (kitti.points.shape, len(kitti.cameras), len(kitti.boxes)) == ((17_238, 4), 0, 6)
