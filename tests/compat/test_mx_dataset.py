import collections
import json
import random
import socket
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import tensor
from torch.utils.data import DataLoader
from torchvision.transforms import functional

from tests.support import ROOT, assert_equal, run_python


@pytest.fixture
def balancing(mx):
    return mx.dataset


class Bucketed(list):
    def __init__(self, size, capacity):
        super().__init__(range(size))
        self.buckets = [self[start : start + capacity] for start in range(0, size, capacity)]


def write_scan(path, xyz):
    np.pad(np.array(xyz, np.float32), ((0, 0), (0, 2))).tofile(path)


def test_two_ranks_meet_closer_costs_than_with_torch_s_sampler(tmp_path):
    sizes = torch.randint(100, 3000, (101,)).tolist()
    for number, size in enumerate(sizes):
        write_scan(tmp_path / f"{number}.bin", (torch.rand(size, 3) * tensor([50, 50, 2])).numpy())
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}")
    script = ("-m", "driveops.compat", ROOT / "tests/compat/balanced_training.py", tmp_path, len(sizes))
    printed = run_python(*torchrun, *script, GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")
    costs = {name: tensor(steps) for name, steps in json.loads(printed).items()}
    for steps in costs.values():
        assert steps.shape == (3 * 26, 2)
        assert 3 * sum(sizes) < steps.sum() <= 3 * (sum(sizes) + max(sizes))  # One scan is repeated in each epoch.
    gaps = {name: steps.diff().abs().float().mean() for name, steps in costs.items()}
    assert max(gaps["pairs"], gaps["eights"], gaps["agents"]) < gaps["torch"] / 4


@pytest.mark.parametrize(
    "name", ["DynamicDistributedSampler", "ReplicasDistributedSampler", "AgentDynamicBatchSampler"]
)
@pytest.mark.parametrize("shuffle", [False, True])
def test_the_ranks_share_every_sample_in_equal_parts(balancing, name, shuffle):
    for size, capacity, ranks in np.ndindex(14, 5, 5):
        dataset = Bucketed(size, capacity + 1)
        samplers = [getattr(balancing, name)(dataset, ranks + 1, rank, shuffle=shuffle) for rank in range(ranks + 1)]
        parts = [list(map(int, sampler)) for sampler in samplers]
        assert {*map(len, parts), *map(len, samplers)} == {-(-size // (ranks + 1))}
        assert {sample for part in parts for sample in part} == set(dataset)
        assert sorted(samplers[0].bucket_arange()) == dataset


@pytest.mark.parametrize("capacity", [1, 3, 4, 8])
def test_a_step_holds_neighbours_whatever_the_buckets(balancing, capacity):
    samplers = [balancing.ReplicasDistributedSampler(Bucketed(103, capacity), 4, rank) for rank in range(4)]
    steps = tensor(list(map(list, samplers))).T
    assert (steps.amax(1) - steps.amin(1)).max() < {3: 6}.get(capacity, max(4, capacity))
    assert (steps.amin(1).diff() < 0).sum() > 5
    assert list(samplers[0]) == steps[:, 0].tolist()
    samplers[0].set_epoch(1)
    assert list(samplers[0]) != steps[:, 0].tolist()


def test_unshuffled_orders(balancing):
    dataset = Bucketed(5, 2)
    assert list(balancing.DynamicDistributedSampler(dataset, 2, 1, shuffle=False)) == [3, 4, 0]
    assert list(balancing.AgentDynamicBatchSampler(dataset, 2, 1, shuffle=False)) == [1, 3, 0]
    assert list(balancing.AgentDynamicBatchSampler(dataset, 2, 0, shuffle=False, drop_last=True)) == [0, 2]


def test_samplers_refuse_what_they_cannot_share(balancing):
    with pytest.raises(ValueError, match="list of lists, got a NoneType"):
        balancing.DynamicDistributedSampler([1], 1, 0)
    with pytest.raises(ValueError, match=r"rank must be .* got 2"):
        balancing.ReplicasDistributedSampler(Bucketed(4, 2), 2, 2)
    dataset = Bucketed(4, 2)
    dataset.buckets *= 2
    with pytest.raises(ValueError, match="the 4 samples, got 8"):
        list(balancing.ReplicasDistributedSampler(dataset, 2, 0))


def test_buckets(balancing):
    with pytest.raises(TypeError, match="abstract"):
        balancing.UniformBucketingDynamicDataset()
    uniform = type("Uniform", (balancing.UniformBucketingDynamicDataset,), {"sorting": None})()
    uniform.sorted_ids = [4, 3, 2, 1, 0]
    assert uniform.bucketing(num_buckets=3) == [[4, 3], [2, 1], [0]]
    with pytest.raises(KeyError, match="num_buckets"):
        uniform.bucketing(3)
    clouds = balancing.PointCloudDynamicDataset()
    clouds.infos = [{"voxel_num": count, "was": place} for place, count in enumerate((1, 7, 1))]
    clouds.sorting()
    assert ([info["was"] for info in clouds.infos], clouds.bucketing(bucket_capacity=2)) == ([1, 0, 2], [[0, 1], [2]])
    with pytest.raises(ValueError, match="positive integer, got 0"):
        clouds.bucketing(bucket_capacity=0)


def test_agents_are_counted_once(balancing, tmp_path):
    for get in (lambda sample: {"agent": {"num_nodes": (35, 9, 30, 2)[sample]}}, None):
        scenes = balancing.AgentDynamicDataset()
        vars(scenes).update(split="train", processed_dir=tmp_path, _num_samples=4, get=get)
        scenes.get_agents_num()
        scenes.sorting()
        scenes.bucketing()
        assert (scenes.buckets, scenes.max_cluster) == ([[1, 3], [0, 2]], 4)
    assert [file.name for file in tmp_path.iterdir()] == ["train_agents_num.json"]


def test_collating(balancing, monkeypatch):
    pair = collections.namedtuple("pair", "number name")
    batch = balancing.Collater(None, None)([{"x": [torch.ones(2), 0.5], "y": pair(size, "a")} for size in (3, 4)])
    assert_equal([*batch["x"], batch["y"].number], [torch.ones(2, 2), tensor([0.5, 0.5]), tensor([3, 4])])
    assert list(batch["y"].name) == ["a", "a"]
    with pytest.raises(TypeError, match="got complex"):
        balancing.Collater(None, None)([1j])
    graphs = SimpleNamespace(data=SimpleNamespace(BaseData=complex), Batch=SimpleNamespace(from_data_list=slice))
    monkeypatch.setitem(sys.modules, "torch_geometric.data", graphs)
    assert balancing.Collater(["x"], ["y"])([1j]) == slice([1j], ["x"], ["y"])


@pytest.mark.parametrize(("size", "most", "result"), [(20, None, (20, 30)), (20, 24, (16, 24)), ((9, 5), 2, (5, 9))])
def test_resizing_is_torchvision_s(balancing, size, most, result):
    image = functional.to_pil_image(torch.rand(3, 40, 60))
    assert balancing.balanced_resize(image, None, size, most) == (functional.resize(image, result), None)


def test_a_box_still_frames_its_object_in_a_turned_image(balancing):
    image = Image.new("L", (40, 80))
    image.paste(255, (4, 10, 12, 40))
    target = {"boxes": tensor([[4.0, 10, 12, 40]]), "area": tensor([240.0])}
    turned, moved = balancing.balanced_resize(image, target, 20)
    assert [list(turned.point(lambda value: value > 127).getbbox())] == moved["boxes"].tolist()
    assert (moved["size"].tolist(), moved["area"].item(), target["area"].item()) == ([20, 40], 60, 240)
    assert balancing.balanced_resize(image, {"boxes": torch.ones(0, 4)}, 20)[1]["boxes"].shape == (0, 4)
    with pytest.raises(RuntimeError, match="masks"):
        balancing.balanced_resize(image, {"masks": None}, 20)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_ranks_with_one_seed_draw_the_same_sizes_and_their_workers_do_not(balancing):
    def sizes(rank):
        torch.manual_seed(rank)
        resize = balancing.BalancedRandomResize(list(range(1, 200)), seed=0)
        images = [Image.new("L", (4, 4))] * 32
        options = {"num_workers": 2, "multiprocessing_context": "fork"}
        return list(DataLoader(images, 8, collate_fn=lambda batch: {resize(each)[0].size for each in batch}, **options))

    batches = sizes(rank=0)
    assert batches == sizes(rank=1)
    assert list(map(len, batches)) == [1] * 4
    assert len(set.union(*batches)) == 4


def test_counting_voxels_and_resizing_leave_the_global_generators_alone(balancing, tmp_path):
    write_scan(tmp_path / "now", [[0.51, 0.51, 0.1], [0.52, 0.52, 0.1], [9, 9, 0.1], [99, 0, 0]])
    write_scan(tmp_path / "before", [[0.2, 0.2, 0.1], [-1.49, 0.51, 0.1], [5, 5, 0.1]])
    moved = np.eye(4) + np.eye(4, k=3) * 2
    sweeps = [{"lidar_path": "before", "transform_matrix": transform} for transform in (moved, None)]
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    counts = [balancing.get_voxel_number_from_mean_vfe(tmp_path, "now", sweeps[:some], some + 1) for some in range(3)]
    assert counts == [2, 3, 5]
    balancing.BalancedRandomResize([3, 4], seed=1)(Image.new("L", (4, 4)))
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
