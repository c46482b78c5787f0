from pathlib import Path
from typing import Annotated

import torch
import typer
from rich import box
from rich.table import Table

from driveops.cli import console, options, output

_OPERATORS_USED = 5


def demo(
    source: Annotated[
        Path | None,
        typer.Argument(metavar="[FRAME]", help="A frame.json or a scan. The default is a simulated street."),
    ] = None,
    columns: options.Columns = None,
    path: Annotated[Path | None, typer.Option("--output", "-o", help="The PNG file to write.")] = None,
    force: options.Force = False,
) -> None:
    """Run one training step of a camera and LiDAR network, check and time its operators, and draw the frame."""
    from driveops.bench.passes import TOLERANCES
    from driveops.bench.report import three_digits
    from driveops.cli.demo import inputs, picture, step
    from driveops.data import read_frame, simulate_street

    (path,) = output.choose_paths(path, "driveops-demo", (".png",), force)
    frame = None if source is None else read_frame(source, columns=columns)
    if frame is not None:
        inputs.check_is_local(frame)
    with console.progress(3 + _OPERATORS_USED) as begin:
        begin("preparing the frame")
        frame = frame or simulate_street()
        cameras = inputs.network_cameras(frame)
        begin("one training step (kernels compile on their first use)")
        trained = step.train_once(frame, cameras)
        measurements = []
        for use in trained.uses:
            begin(f"checking and timing {use.function.__name__}")
            measurements.append(step.measure(use))
        begin("drawing")
        png = picture.draw(frame, cameras, trained.outputs)

    table = Table("Operator", "Input → output", box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1))
    for heading in ("ms", "Stock ms", "Ratio", "Error"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.columns[0].no_wrap = True
    for use, (ours, stock, error) in zip(trained.uses, measurements, strict=True):
        shapes = " → ".join("×".join(map(str, shape)) for shape in (use.arguments[0].shape, use.output_shape))
        times = (three_digits(ours), three_digits(stock))
        table.add_row(use.function.__name__, shapes, *times, f"{stock / ours:.1f}×", f"{error:.0e}")
    tolerance = TOLERANCES[torch.float32]
    console.show(
        f"{source or 'A simulated street'}: {len(frame.points):,} points, {len(frame.cameras)} cameras, "
        f"{len(frame.boxes)} boxes" + ("" if frame.cameras else "; the network saw six views drawn from the scan"),
        f"One training step, loss {trained.loss:.3f}. The weights are random: nothing here is a detection.",
        table,
        f"Times are forward plus backward on {torch.get_num_threads()} threads, against stock PyTorch.",
        f"Errors are against the reference, relative to the largest value; the tolerance is {tolerance:.0e}.",
    )
    wrong = [
        use.function.__name__ for use, each in zip(trained.uses, measurements, strict=True) if each.error > tolerance
    ]
    if wrong:
        raise ArithmeticError(f"over tolerance: {', '.join(wrong)}")
    output.write(path, png, force)
    console.show(f"Wrote {path}")
