import itertools
import platform

import torch
import typer
from rich import box
from rich.table import Table

from driveops.cli import console, options
from driveops.cli.options import Dtype
from driveops.core import backends


def check(
    operators: options.Operators = None,
    dtype: options.Dtypes = None,
    device: options.Device = "cpu",
) -> None:
    """Compare every operator and its gradients with the plain-PyTorch reference, and print a table for a bug report."""
    from driveops.bench import checking, machine
    from driveops.bench.other_calls import other_calls
    from driveops.bench.samples import samples_named, seeded

    where = options.parse_device(device)
    dtypes = list(dict.fromkeys(dtype or options.USUAL_DTYPES))
    chosen = samples_named(operators)
    others = {} if operators else seeded(other_calls)
    other_faults = []
    # Several sets of samples may belong to one operator.
    outcomes: dict[str, dict[Dtype, list[checking.Outcome]]] = {each.name: {} for each in chosen}
    with console.progress(len(chosen) * len(dtypes) + len(others)) as begin:
        for samples, each in itertools.product(chosen, dtypes):
            begin(f"{samples.name}, {each}")
            outcomes[samples.name].setdefault(each, []).append(checking.check(samples, each.torch, where))
        for name, arguments in others.items():
            begin(name)
            if fault := checking.check_call(name, arguments, where).fault:
                other_faults.append(f"{name}: {fault}")

    table = Table("Operator", *dtypes, box=box.MARKDOWN)
    faults: dict[str, list[str]] = {}  # One cause, such as a missing compiler, may spoil every dtype.
    for name, by_dtype in outcomes.items():
        worst = {each: max(found, key=_badness) for each, found in by_dtype.items()}
        table.add_row(name, *("FAILED" if fault else f"{difference:.0e}" for difference, fault in worst.values()))
        for each, outcome in worst.items():
            if outcome.fault:
                faults.setdefault(f"{name}: {outcome.fault}", []).append(each)

    backend = backends.DESCRIPTIONS[backends.choose((torch.empty(0, device=where),))]
    console.show(
        machine.describe_versions("torch", "triton", "numba", "llvmlite", "numpy"),
        f"{platform.platform()}; {where}: {machine.describe(where)}; backend: {backend}",
        table,
        "Each figure is the largest difference from the reference, relative to the largest value.",
        *(f"{fault} [{', '.join(spoilt)}]" for fault, spoilt in faults.items()),
        *[f"{len(others)} internal operators had one call each."] * bool(others),
        *other_faults,
        "FAILED" if faults or other_faults else "All agree.",
    )
    if faults or other_faults:
        raise typer.Exit(1)


def _badness(outcome: tuple[float, str | None]) -> tuple[bool, float]:
    difference, fault = outcome
    return fault is not None, difference
