"""Rows as a table, as JSON and as a chart."""

import dataclasses
import io
import json
from typing import Any

from matplotlib.figure import Figure
from rich import box
from rich.table import Table

from driveops.bench.runner import Result, Row


def table(rows: list[Row]) -> Table:
    """Drawn as Markdown, so that it can be pasted into a page."""
    drawn = Table(box=box.MARKDOWN, pad_edge=True)
    for heading in ("Operator", "Case", "Pass"):
        drawn.add_column(heading)
    for heading in ("ms", "Spread", "Peak MB", "Of limit", "Best peer"):
        drawn.add_column(heading, justify="right", no_wrap=True)
    drawn.add_column("Peers: ms (ratio to ours)")
    for row in rows:
        ours, best = row.ours, row.best_peer
        peers = sorted(row.peers, key=lambda peer: (peer.yardstick, peer.milliseconds))
        drawn.add_row(
            row.operator,
            _case(row),
            row.which,
            _times(ours),
            f"{ours.spread:.0%}",
            three_digits((ours.peak_bytes or 0) / 1e6),
            f"{row.share_of_limit:.0%} {row.limit}",
            _ratio(best, ours) if best else "",
            ", ".join(f"{peer.name} {_times(peer)} ({_ratio(peer, ours)})" for peer in peers),
        )
    return drawn


def as_json(setting: dict[str, Any], rows: list[Row]) -> bytes:
    entries = [{**dataclasses.asdict(row), "best_peer": row.best_peer and row.best_peer.name} for row in rows]
    return json.dumps({"format": 1, **setting, "rows": entries}, indent=1).encode()


def chart(title: str, rows: list[Row]) -> bytes:
    """A PNG of each row's speed over its best peer's."""
    pairs = [(row, best) for row in rows if (best := row.best_peer)]
    ratios = [best.milliseconds / row.ours.milliseconds for row, best in pairs]
    figure = Figure(figsize=(11, 1.3 + 0.27 * len(pairs)), layout="constrained")
    axes = figure.subplots()
    colours = ["#1f7a8c" if ratio >= 1 else "#c8553d" for ratio in ratios]
    bars = axes.barh(range(len(pairs)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{_ratio(best, row.ours)} {best.name}" for row, best in pairs], padding=4, fontsize=9)
    axes.set_yticks(range(len(pairs)), [f"{row.operator} {_case(row)}, {row.which}" for row, _ in pairs], fontsize=9)
    axes.set(xscale="log", xlim=(min([4, *ratios]) / 12, 6 * max([1, *ratios])), ylim=(len(pairs) - 0.4, -0.6))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"Speed over the best peer\n{title}", fontsize=11)
    figure.savefig(png := io.BytesIO(), format="png", dpi=100)
    return png.getvalue()


def three_digits(value: float) -> str:
    """About three significant digits, and no exponent."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 1 else 3}f}"


def _times(result: Result) -> str:
    busy = "" if result.gpu_milliseconds is None else f" [{three_digits(result.gpu_milliseconds)}]"
    return three_digits(result.milliseconds) + busy


def _ratio(peer: Result, ours: Result) -> str:
    ratio = peer.milliseconds / ours.milliseconds
    return f"{ratio:.{0 if ratio >= 20 else 1 if ratio >= 2 else 2}f}×"


def _case(row: Row) -> str:
    return row.case if row.dtype == "float32" else f"{row.case}, {row.dtype}"
