from pathlib import Path
from typing import Annotated, Any

import typer

from driveops.cli import console, options, output
from driveops.cli.options import Dtype
from driveops.core import checks

_PEER_PACKAGES = ("torchvision", "mmcv", "onnxruntime", "openvino", "spconv", "fpsample", "scipy")
_PACKAGES = ("torch", "numba", "triton", *_PEER_PACKAGES)


def bench(
    operators: options.Operators = None,
    every_case: Annotated[bool, typer.Option("--all", help="Also the cases beyond the headline ones.")] = False,
    case: Annotated[str | None, typer.Option(help="Only the cases, headline or not, whose name holds this.")] = None,
    dtype: Annotated[list[Dtype] | None, typer.Option(help="May be repeated. The default is f32.")] = None,
    device: options.Device = "cpu",
    seconds: Annotated[float, typer.Option(min=0, help="Time a row for this long, and at least seven rounds.")] = 3.0,
    path: Annotated[
        Path | None, typer.Option("--output", "-o", help="The JSON file; the chart goes beside it.")
    ] = None,
    force: options.Force = False,
) -> None:
    """Check the operators, and time them against the peers that are installed."""
    from driveops.bench import machine, report, runner, scene
    from driveops.bench.workloads import all_workloads

    where = options.parse_device(device)
    dtypes = dtype or [Dtype.f32]
    workloads = all_workloads()
    for name in operators or ():
        checks.one_of("an operator", name, sorted({each.operator for each in workloads}))
    workloads = [each for each in workloads if not operators or each.operator in operators]
    chosen = [each for each in workloads if (case in each.case if case else every_case or each.headline)]
    if not chosen:
        raise ValueError(f"--case must be part of one of {sorted({each.case for each in workloads})}, got {case!r}")
    json_path, chart_path = output.choose_paths(path, "driveops-bench", (".json", ".png"), force)

    rows: list[runner.Row] = []
    limits = {}
    not_run = {}
    with console.progress(len(dtypes) * (1 + len(chosen))) as begin:
        for each in dtypes:
            begin("measuring the machine's limits")
            limits[each] = machine.measure_limits(where, each.torch)
            for workload in chosen:
                begin(f"{workload.operator} {workload.case}, {each}")
                try:
                    if each is Dtype.f32 or not workload.is_model:
                        rows += runner.run(workload, each.torch, where, limits[each], seconds)
                except ImportError as failure:
                    not_run[workload.case] = failure

    setting: dict[str, Any] = {
        "machine": machine.describe(where),
        "data": scene.source(),
        "versions": machine.versions(*_PACKAGES),
        "limits": {name: limit._asdict() for name, limit in limits.items()},
    }
    console.show(f"{setting['machine']}; {setting['data']}", machine.describe_versions(*_PACKAGES))
    for name, (bandwidth, rate) in limits.items():
        console.show(f"Limits for {name}: copy {bandwidth / 1e9:.0f} GB/s, matrix {rate / 1e9:,.0f} GFLOP/s")
    console.show(report.table(rows))
    if where.type == "cuda":
        console.show("In brackets is the time for which the GPU is busy. The share of the limit is of that.")
    for operator, peer, reason in dict.fromkeys((row.operator, *why) for row in rows for why in row.left_out.items()):
        console.show(f"Left out for {operator}: {peer} ({reason})")
    for name, reason_not_run in not_run.items():
        console.show(f"Left out: {name} ({reason_not_run})")
    chart = report.chart(setting["machine"], rows)
    output.write(json_path, report.as_json(setting, rows), force)
    output.write(chart_path, chart, force)
    console.show(f"Wrote {json_path} and {chart_path}")
