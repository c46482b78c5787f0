import itertools
import os
from collections.abc import Sequence
from typing import Any

import torch

from driveops.cli import console, options
from driveops.cli.options import Dtype
from driveops.core import backends, cache


def warmup(
    operators: options.Operators = None,
    dtype: options.Dtypes = None,
    device: options.Device = "cpu",
) -> None:
    """Compile the kernels into the disk cache, so that no later process has to. On a GPU, try and tune them too."""
    from driveops.bench.samples import samples_named

    where = options.parse_device(device)
    dtypes = dtype or options.USUAL_DTYPES
    chosen = samples_named(operators)
    folder = cache.folder()
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise ValueError(f"{folder} cannot be written to; set DRIVEOPS_CACHE_DIR to a folder that can")

    backend = backends.choose((torch.empty(0, device=where),))
    if backend == "cpu":
        _compile_for_cpu(chosen, dtypes)
        if not operators:
            _compile_the_others()
        console.show(f"{len(list(folder.glob('*.bin')))} kernels are in {folder}")
    elif backend == "gpu":
        _tune_for_gpu({each.name for each in chosen} if operators else None, dtypes, where)
        verdicts, choices = (len(list(folder.glob(pattern))) for pattern in ("*.verdict", "*.choice"))
        console.show(f"{verdicts} verdicts and {choices} choices are in {folder}")
    else:
        console.show(f"There is nothing to do, since plain PyTorch serves {where}")


def _compile_for_cpu(chosen: list[Any], dtypes: Sequence[Dtype]) -> None:
    """A CPU kernel serves any sizes, so the small samples do."""
    from driveops.bench.samples import each_call

    with console.progress(len(dtypes) * len(chosen)) as begin:
        for each, samples in itertools.product(dtypes, chosen):
            begin(f"{samples.name}, {each}")
            for arguments in each_call(samples, each.torch):
                samples.run(arguments, wanted=())  # Some operators have other kernels when no gradient is wanted.
                samples.run(arguments)


def _compile_the_others() -> None:
    """The kernels that only adapters and old programs reach, in one dtype each."""
    from driveops.bench.other_calls import operator_of, other_calls
    from driveops.bench.samples import seeded

    calls = seeded(other_calls)
    with console.progress(len(calls)) as begin:
        for name, arguments in calls.items():
            begin(name)
            operator_of(name).call(*arguments)


def _tune_for_gpu(names: set[str] | None, dtypes: Sequence[Dtype], device: torch.device) -> None:
    """A GPU kernel is built for its channel counts and tuned for its sizes, so this runs those of real models."""
    from driveops.bench import passes, runner, workloads
    from driveops.bench.samples import seeded

    natives = [each for each in workloads.all_workloads() if not each.case.startswith(("adapter", "tiny"))]
    operators = [each for each in natives if not each.is_model]
    chosen = [each for each in operators if names is None or each.operator.removesuffix("_") in names]
    with console.progress(len(dtypes) * len(chosen)) as begin:
        for each, workload in itertools.product(dtypes, chosen):
            begin(f"{workload.operator} {workload.case}, {each}")
            arguments = runner.place(workload, seeded(workload.make_arguments), each.torch, device)
            output = passes.make_call(workload.function, arguments, "forward")()[0]
            if workload.passes != ("forward",):
                passes.make_call(workload.function, arguments, "train", torch.ones_like(output))()
