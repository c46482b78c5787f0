import os
from typing import Annotated

import typer

from driveops.cli import console
from driveops.cli.console import Dtype
from driveops.core import checks
from driveops.cpu import cache


def warmup(
    operators: Annotated[list[str] | None, typer.Argument(help="Only these operators.", show_default=False)] = None,
    dtype: Annotated[list[Dtype] | None, typer.Option(help="May be repeated. The default is all but f64.")] = None,
) -> None:
    """Compile the CPU kernels into the disk cache, so that no later process has to."""
    from driveops.bench import passes
    from driveops.bench.workloads import all_small_calls

    dtypes = dtype or (Dtype.f32, Dtype.f16, Dtype.bf16)
    calls = [(each, function, arguments) for each in dtypes for function, arguments in all_small_calls(each.torch)]
    operators = [name.removesuffix("_") for name in operators or ()]  # An in-place form has the same kernels.
    for name in operators:
        checks.one_of("an operator", name, sorted({function.__name__ for _, function, _ in calls}))
    folder = cache.folder()
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise ValueError(f"{folder} cannot be written to; set DRIVEOPS_CACHE_DIR to a folder that can")

    calls = [call for call in calls if not operators or call[1].__name__ in operators]
    with console.progress(len(calls)) as begin:
        for each, function, arguments in calls:
            begin(f"{function.__name__}, {each}")
            output = passes.make_call(function, arguments, "forward")()[0]
            if output.is_floating_point():
                passes.make_call(function, arguments, "train", output)()
    console.show(f"{len(list(folder.glob('*.bin')))} kernels are in {folder}")
