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
    from driveops.bench.workloads import all_small_calls

    function, arguments = next(call for call in all_small_calls(torch.float32) if call[0].__name__ == operator)
    arguments = [a.requires_grad_() if torch.is_tensor(a) and a.is_floating_point() else a for a in arguments]
    torch.ones(1, requires_grad=True).backward(torch.ones(1))  # torch's own first backward pass imports SymPy.
    began = time.perf_counter()
    output = function(*arguments)
    between = time.perf_counter()
    output = output[0] if isinstance(output, tuple) else output
    if output.requires_grad:
        output.backward(output.detach())
    print(f"import {imported:.2f}, forward {between - began:.2f}, backward {time.perf_counter() - between:.2f}")


def main():
    import torch

    from driveops.bench.workloads import all_small_calls

    for operator in dict.fromkeys(function.__name__ for function, _ in all_small_calls(torch.float32)):
        with tempfile.TemporaryDirectory() as cache:
            for state in ("compiling", "cached"):
                print(f"{operator}, {state}: ", end="", flush=True)
                environment = os.environ | {"DRIVEOPS_CACHE_DIR": cache}
                subprocess.run([sys.executable, __file__, operator], env=environment, check=True)


if __name__ == "__main__":
    first_call(sys.argv[1]) if len(sys.argv) > 1 else main()
