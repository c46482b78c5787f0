"""Seconds to import driveops, and for each operator's first call in a new process: compiling, then from the cache."""

import os
import subprocess
import sys
import tempfile
import time


def first_call(operator):
    import torch

    began = time.perf_counter()
    import driveops  # noqa: F401

    imported = time.perf_counter() - began
    from driveops.bench.samples import all_samples

    samples = next(each for each in all_samples() if each.name == operator)
    arguments = samples.with_grad(samples.small(2))
    torch.ones(1, requires_grad=True).backward(torch.ones(1))  # torch's own first backward pass imports SymPy.
    began = time.perf_counter()
    output = samples.function(**arguments)
    between = time.perf_counter()
    output = output[0] if isinstance(output, tuple) else output
    if output.requires_grad:
        output.backward(output.detach())
    print(f"import {imported:.2f}, forward {between - began:.2f}, backward {time.perf_counter() - between:.2f}")


def main():
    from driveops.bench.samples import all_samples

    for operator in dict.fromkeys(each.name for each in all_samples()):
        with tempfile.TemporaryDirectory() as cache:
            for state in ("compiling", "cached"):
                print(f"{operator}, {state}: ", end="", flush=True)
                environment = os.environ | {"DRIVEOPS_CACHE_DIR": cache}
                subprocess.run([sys.executable, __file__, operator], env=environment, check=True)


if __name__ == "__main__":
    first_call(sys.argv[1]) if len(sys.argv) > 1 else main()
