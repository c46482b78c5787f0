"""The `driveops` command."""

import sys

import typer

from driveops.cli import bench, info, plan, warmup
from driveops.cli.demo import command as demo

app = typer.Typer(
    help="Fast PyTorch operators for camera and LiDAR perception.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (demo.demo, bench.bench, info.info, plan.plan, warmup.warmup):
    app.command()(_command)


def main() -> None:
    """What the user can put right is reported in one line."""
    try:
        app(prog_name="driveops")
    except OSError as error:
        sys.exit(f"driveops: {error.filename}: {error.strerror}" if error.filename else f"driveops: {error}")
    except (ValueError, TypeError, ArithmeticError, MemoryError) as error:
        sys.exit(f"driveops: {error or type(error).__name__}")
