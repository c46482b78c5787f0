"""Times the headline workloads on a GPU in f16, and says which of the targets for an H100 hold.

    python benchmarks/gpu_targets.py [OPERATOR…]

It does what `driveops bench --device cuda --dtype f16` does, without the command line's packages.
"""

import argparse
import sys

import torch

from driveops.bench import machine, runner
from driveops.bench.workloads import all_workloads

LEAST_SPEEDUPS = {
    "deform_conv2d": {"torchvision": 3.0, "plain conv2d": 0.5},
    "deformable_attention": {"grid_sample": 8.0},
    "deformable_aggregation": {"grid_sample": 8.0},
    "centerpoint_encoder": {"spconv-triton": 1.0},
}
LEAST_SHARES_OF_COPY = {"add_relu": 0.85, "add_relu_": 0.85, "max_pool2d": 0.85}
MOST_FORWARD_MILLISECONDS = {"centerpoint_encoder": 15.0}
FULL_BATCH = "6×256×58×100"  # The headline convolutions are of one image, which does not fill an H100.


def is_wanted(workload):
    has_target = workload.headline or workload.operator in MOST_FORWARD_MILLISECONDS or workload.case == FULL_BATCH
    return has_target and not workload.is_model


def judged(text, holds):
    return text if holds is None else f"{text} ({'holds' if holds else 'MISSED'})"


def describe(row):
    most = MOST_FORWARD_MILLISECONDS.get(row.operator) if row.which == "forward" else None
    yield judged(f"{row.ours.milliseconds:.3f} ms", most and row.ours.milliseconds <= most)
    least = LEAST_SHARES_OF_COPY.get(row.operator) if row.which != "train" else None
    yield judged(f"{row.share_of_limit:.0%} of the {row.limit} rate", least and row.share_of_limit >= least)
    for peer in row.peers:
        speedup = peer.milliseconds / row.ours.milliseconds
        least = LEAST_SPEEDUPS.get(row.operator, {}).get(peer.name)
        yield judged(f"{speedup:.2f}× {peer.name}", least and speedup >= least)
    yield from (f"without {name}: {reason}" for name, reason in row.left_out.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*")
    parser.add_argument("--device", type=torch.device, default="cuda")
    options = parser.parse_args()
    wanted = [each for each in all_workloads() if is_wanted(each)]
    names = sorted({each.operator for each in wanted})
    if unknown := set(options.operators).difference(names):
        parser.error(f"an operator must be one of {', '.join(names)}, got {', '.join(sorted(unknown))}")
    limits = machine.measure_limits(options.device, torch.float16)
    print(machine.describe(options.device), machine.versions("torch", "triton"), limits, flush=True)
    failed = False
    for workload in wanted:
        if options.operators and workload.operator not in options.operators:
            continue
        try:
            for row in runner.run(workload, torch.float16, options.device, limits, seconds=0.3):
                print(f"{row.operator}, {row.case}, {row.which}:", "; ".join(describe(row)), flush=True)
        except (ArithmeticError, RuntimeError) as error:  # The other rows are still worth having.
            print(f"{workload.operator}, {workload.case}: FAILED: {error}", flush=True)
            failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
