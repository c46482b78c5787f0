"""How the training pass of the headline workloads scales: with a second thread, a larger batch and half types."""

import torch

from driveops.bench import passes, runner
from driveops.bench.timing import interleave, peak_bytes
from driveops.bench.workloads import all_workloads

CPU = torch.device("cpu")
BATCHED_ARGUMENTS = {"deform_conv2d": (0, 1, 7), "deformable_aggregation": (0, 3, 4)}


def training(function, arguments, threads):
    call = passes.make_call(function, arguments, "train", torch.randn_like(function(*arguments)))
    return lambda: (torch.set_num_threads(threads), call())


for workload in all_workloads():
    if workload.headline and workload.operator in BATCHED_ARGUMENTS:
        one, batched = workload.make_arguments(), BATCHED_ARGUMENTS[workload.operator]
        ten = [torch.cat([each] * 10) if index in batched else each for index, each in enumerate(one)]
        jobs = {"one thread": (one, 1), "two threads": (one, 2), "ten times": (ten, 2)}
        calls = {name: training(workload.function, *job) for name, job in jobs.items()}
        _, small, large = (peak_bytes(call, CPU) for call in calls.values())
        alone, paired, tenfold = (each.milliseconds for each in interleave(calls, CPU, seconds=10, rounds=9).values())
        print(
            f"{workload.operator} {workload.case}: two threads {alone / paired:.2f}×; "
            f"ten times the batch takes {tenfold / paired:.1f}× the time and {large / small:.1f}× the memory"
        )

for workload in all_workloads():
    if workload.headline and not workload.is_model:
        calls, arguments = {}, workload.make_arguments()
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            placed = runner.place(workload, arguments, dtype, CPU)
            grad = torch.ones_like(passes.make_call(workload.function, placed, "forward")()[0])
            calls[dtype] = passes.make_call(workload.function, placed, workload.passes[-1], grad)
            calls[dtype]()
        single, *halves = (each.milliseconds for each in interleave(calls, CPU, seconds=2).values())
        times = " and ".join(f"{half / single:.2f}×" for half in halves)
        print(f"{workload.operator} {workload.case}, {workload.passes[-1]}: f16 and bf16 take {times} the time of f32")
