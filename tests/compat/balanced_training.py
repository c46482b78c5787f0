"""Run by `torchrun`. The first rank prints, for each sampler, the cost of each rank's batch in each step."""

import json
import sys

import numpy as np
import torch
from mx_driving import dataset as balancing
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler

FOLDER, SCANS = sys.argv[1], int(sys.argv[2])


def read(name):
    return torch.from_numpy(np.fromfile(f"{FOLDER}/{name}", np.float32)).view(-1, 5)


class Scans(balancing.PointCloudDynamicDataset):
    def __init__(self, bucket_capacity):
        names = [f"{number}.bin" for number in range(SCANS)]
        counts = [balancing.get_voxel_number_from_mean_vfe(FOLDER, name, [], 1) for name in names]
        self.infos = [{"name": name, "voxel_num": count} for name, count in zip(names, counts, strict=True)]
        self.sorting()
        self.buckets = self.bucketing(bucket_capacity=bucket_capacity)

    def __len__(self):
        return SCANS

    def __getitem__(self, number):
        return {"points": len(read(self.infos[number]["name"]))}


class Scenes(balancing.AgentDynamicDataset):
    split, processed_dir, _num_samples = "train", FOLDER, SCANS

    def __init__(self):
        self.get_agents_num()
        self.sorting()
        self.bucketing()

    def get(self, number):
        return {"agent": {"num_nodes": len(read(f"{number}.bin")) // 20}}

    def __len__(self):
        return SCANS

    def __getitem__(self, number):
        return {"points": len(read(f"{number}.bin"))}


def costs(loader):
    """Ranks with unequal numbers of steps would not get through the gathering."""
    steps = []
    for epoch in range(3):
        loader.batch_sampler.sampler.set_epoch(epoch)
        for batch in loader:
            of_ranks = [torch.tensor(0) for _ in range(distributed.get_world_size())]
            distributed.all_gather(of_ranks, batch["points"].sum())
            steps.append([int(cost) for cost in of_ranks])
    return steps


assert not {"PIL", "torch_geometric"} & sys.modules.keys()
distributed.init_process_group("gloo")
pairs, eights = Scans(2), Scans(8)
loaders = {
    "torch": DataLoader(pairs, 2, sampler=DistributedSampler(pairs)),
    "pairs": DataLoader(pairs, 2, sampler=balancing.ReplicasDistributedSampler(pairs)),
    "eights": DataLoader(eights, 2, sampler=balancing.ReplicasDistributedSampler(eights)),
    "agents": balancing.AgentDynamicBatchDataLoader(Scenes(), 2, 2),
    "blocks": DataLoader(eights, 2, sampler=balancing.DynamicDistributedSampler(eights)),
}
results = {name: costs(loader) for name, loader in loaders.items()}
if distributed.get_rank() == 0:
    print(json.dumps(results))
distributed.destroy_process_group()
