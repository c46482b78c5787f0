"""The processor that kernels are compiled for, and the vector shape that follows from it."""

import functools
import os
from typing import NamedTuple

import torch

from driveops.core import checks, first_use


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str  # LLVM's list: "+avx2,-avx512f,…"
    vector_bytes: int
    panel_vectors: int  # Vectors per row of the matrix micro-kernel.
    check_bounds: bool

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def multiplies_bf16(self) -> bool:
        """Whether bf16 dot products are worth using. They have been measured only on AMD, which alone has SSE4a."""
        return self.has("avx512bf16") and self.has("sse4a") and self.vector_bytes == 64

    def lanes(self, dtype: torch.dtype) -> int:
        return self.vector_bytes // (8 if dtype is torch.float64 else 4)

    def panel_width(self, dtype: torch.dtype) -> int:
        return self.lanes(dtype) * self.panel_vectors


# Vector bytes and panel vectors. Six rows of the panel, the panel itself and one broadcast value must fit the
# registers: 6·2 + 2 + 1 of 16, or 6·4 + 4 + 1 of 32.
_SHAPES = {"avx512": (64, 4), "avx2": (32, 2), "sse": (16, 2), "neon": (16, 4)}


@functools.cache
def current() -> Target:
    """This machine, unless NUMBA_CPU_NAME, NUMBA_CPU_FEATURES or DRIVEOPS_VECTOR_SHAPE say otherwise."""
    return first_use.run(_detect)


def _detect() -> Target:
    import llvmlite.binding as llvm

    cpu = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        try:
            features = "" if cpu == "generic" else llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on this system; the CPU's name implies them.
            features = ""
    target = Target(llvm.get_process_triple(), cpu, features, 0, 0, os.environ.get("DRIVEOPS_CHECK_BOUNDS") == "1")
    native = (
        "neon" if not target.is_x86 else "avx512" if target.has("avx512f") else "avx2" if target.has("avx") else "sse"
    )
    shape = os.environ.get("DRIVEOPS_VECTOR_SHAPE") or native
    checks.one_of("DRIVEOPS_VECTOR_SHAPE", shape, tuple(_SHAPES))
    vector_bytes, panel_vectors = _SHAPES[shape]
    return target._replace(vector_bytes=vector_bytes, panel_vectors=panel_vectors)
