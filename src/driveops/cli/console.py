"""Printing and progress."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator

from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

_UNWRAPPED = 1000


def show(*things: RenderableType) -> None:
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _UNWRAPPED)
    for thing in things:
        console.print(thing, soft_wrap=isinstance(thing, str) and not console.is_terminal)


@contextlib.contextmanager
def progress(steps: int) -> Iterator[Callable[[str], None]]:
    """Gives a function that announces the next step. Kernels that compile meanwhile are named too.

    A terminal gets a bar, and anything else a line a step; both on stderr.
    """
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    columns = (SpinnerColumn(), BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn())
    text = TextColumn("{task.description}", markup=False)
    # A slow refresh, since drawing takes a core from whatever is being timed.
    bar = Progress(
        *columns, text, console=console, transient=True, refresh_per_second=2, disable=not console.is_terminal
    )
    task = bar.add_task("", total=steps)
    begun = 0

    def say(description: str) -> None:
        bar.update(task, description=description, completed=max(0, begun - 1), refresh=True)
        if not console.is_terminal:
            console.print(f"[{begun}/{steps}] {description}", soft_wrap=True)

    def begin(description: str) -> None:
        nonlocal begun
        begun += 1
        say(description)

    with contextlib.nullcontext() if bar.disable else bar, _forwarding(logging.getLogger("driveops.compile"), say):
        yield begin


@contextlib.contextmanager
def _forwarding(log: logging.Logger, say: Callable[[str], None]) -> Iterator[None]:
    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(record.getMessage())

    handler = Forward()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
