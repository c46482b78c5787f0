"""The `driveops` command."""

import io
import sys
from typing import Annotated, Any

import typer

import driveops
from driveops.cli import bench, check, info, plan, voxelize, warmup
from driveops.cli.demo import command as demo
from driveops.data.files import printable

# Typer does not export it, and takes it from Click or from its own copy of Click, depending on the version.
_UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(
    help="Fast PyTorch operators for camera and LiDAR perception.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (demo.demo, voxelize.voxelize, bench.bench, check.check, info.info, plan.plan, warmup.warmup):
    app.command()(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"driveops {driveops.__version__}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")


@app.callback()
def _options(_: Annotated[bool, _VERSION] = False) -> None:
    pass


def main() -> None:
    """What the user can put right is reported in one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows cannot take an arrow, nor every file name.
        sys.stdout.reconfigure(errors="replace")
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="driveops", standalone_mode=False) or 0)
    except _UsageError as error:
        sys.exit(f"driveops: {error.format_message()} (see --help)")
    except OSError as error:
        sys.exit(f"driveops: {printable(error.filename)}: {error.strerror}" if error.filename else f"driveops: {error}")
    except (ValueError, TypeError, ArithmeticError, MemoryError) as error:
        sys.exit(f"driveops: {printable(error) or type(error).__name__}")
