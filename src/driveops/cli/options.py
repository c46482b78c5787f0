"""The options that several commands share."""

import enum
from typing import Annotated

import torch
import typer


class Dtype(enum.StrEnum):
    f32 = "f32"
    f16 = "f16"
    bf16 = "bf16"
    f64 = "f64"

    @property
    def torch(self) -> torch.dtype:
        return {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "f64": torch.float64}[self.value]


USUAL_DTYPES = (Dtype.f32, Dtype.f16, Dtype.bf16)

Operators = Annotated[list[str] | None, typer.Argument(help="Only these operators.", show_default=False)]
Dtypes = Annotated[list[Dtype] | None, typer.Option(help="May be repeated. The default is all but f64.")]
Device = Annotated[str, typer.Option(help="cpu, cuda, cuda:1, …")]
Columns = Annotated[int | None, typer.Option(min=3, help="Values per point in a .bin scan.")]
Force = Annotated[bool, typer.Option("--force", help="Replace files that exist.")]


def parse_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError):
        raise ValueError(f"--device must be one that torch can use here, such as cpu, got {name!r}") from None
    return device
