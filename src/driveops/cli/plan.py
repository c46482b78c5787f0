import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple

import torch
import typer

import driveops
from driveops.cli import console
from driveops.cli.options import Dtype
from driveops.core import checks
from driveops.core.plan import Plan
from driveops.core.platform import resolve

Empty = Callable[..., torch.Tensor]


class _Form(NamedTuple):
    """How an operator's sizes are spelt, and the arguments that they stand for."""

    spelling: str
    arguments: Callable[..., tuple[Any, ...]]


def _convolution(
    empty: Empty, n: int, c: int, h: int, w: int, outputs: int | None = None, k: int = 3
) -> tuple[Any, ...]:
    weight = empty(c if outputs is None else outputs, c, k, k)
    same_size = ((k - 1) // 2, k // 2) * 2
    return empty(n, c, h, w), empty(n, 2 * k * k, h, w), weight, None, 1, same_size


def _aggregation(empty: Empty, b: int, a: int, p: int, m: int, levels: int, c: int, g: int) -> tuple[Any, ...]:
    tables = empty(m, levels, 2).long(), empty(m, levels).long()
    return empty(b, m * levels, c), *tables, empty(b, a, p, m, 2), empty(b, a, p, m, levels, g)


_FORMS = {
    "add_relu": _Form("SIZE[,SIZE…]", lambda empty, *shape: (empty(*shape), empty(*shape))),
    "max_pool2d": _Form("N,C,H,W", lambda empty, n, c, h, w: (empty(n, c, h, w),)),
    "dynamic_voxelize": _Form("N[,F]", lambda empty, n, f=4: (empty(n, f), (1, 1, 1), (0, 0, 0, 1, 1, 1))),
    "deform_conv2d": _Form("N,C,H,W[,Cout[,kernel]]", _convolution),
    "deformable_aggregation": _Form("B,A,P,M,L,C,G", _aggregation),
}
_SPELLINGS = "; ".join(f"{name} {form.spelling}" for name, form in _FORMS.items())


def plan(
    operator: Annotated[str, typer.Argument(help=", ".join(_FORMS))],
    shape: Annotated[str, typer.Argument(help=f"Sizes between commas: {_SPELLINGS}")],
    platform: Annotated[str, typer.Option(help="host, ascend910b or h100")] = "host",
    cores: Annotated[int | None, typer.Option(min=1, max=65536, help="Plan for this many cores instead.")] = None,
    dtype: Dtype = Dtype.f32,
) -> None:
    """Show how an operator divides its work for a shape and a platform."""
    checks.one_of("the operator", operator, tuple(_FORMS))
    form = _FORMS[operator]
    target = resolve(platform)
    if cores is not None:
        target = dataclasses.replace(target, vector_cores=cores, matrix_cores=cores)
    try:
        sizes = [int(size) for size in re.split(r"\s*[,x× ]\s*", shape.strip("()[] "))]
        arguments = form.arguments(lambda *size: torch.empty(size, dtype=dtype.torch, device="meta"), *sizes)
    except (ValueError, TypeError, RuntimeError):
        raise ValueError(f"the shape of {operator} must be {form.spelling}, got {shape!r}") from None
    found = driveops.plan(getattr(driveops, operator), *arguments, platform=target)
    console.show(
        f"{target.name}: {target.vector_cores} vector cores, {target.matrix_cores} matrix cores, "
        f"{target.fast_memory:,} bytes of fast memory each",
        *_describe(operator, found),
    )


def _describe(title: str, found: Plan) -> Iterator[str]:
    runs = [(len(list(run)), share) for share, run in itertools.groupby(found.shares)]
    balance = sum(found.shares) / (len(found.shares) * max(found.shares)) if found.shares else 1
    yield f"\n{title}"
    yield f"  unit    {found.unit}"
    yield f"  shares  {' + '.join(f'{count} × {share:,}' for count, share in runs) or 'none'} ({balance:.0%} even)"
    fields = {field.name.replace("_", " "): getattr(found, field.name) for field in dataclasses.fields(found)[2:]}
    fields |= fields.pop("blocks", {})
    yield from (f"  {name:<6}  {value:,}" for name, value in fields.items() if not isinstance(value, Plan))
    for name, value in fields.items():
        if isinstance(value, Plan):
            yield from _describe(name, value)
