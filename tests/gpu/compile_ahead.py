"""Compiles the Triton kernels for a GPU that is not here: ``python -m tests.gpu.compile_ahead TARGET [typical|odd]``.

The real launch code runs on CPU tensors, and each launch compiles instead of starting. A line of JSON describes each.
"""

import contextlib
import dataclasses
import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from driveops.core import platform, settings
from driveops.gpu import kernel as launcher
from tests.ops.record import all_records
from tests.support import deterministic

# Each with the bytes of shared memory that a program may have.
TARGETS = {
    "sm_80": (GPUTarget("cuda", 80, 32), 101_376),  # The least of that family: sm_86 and sm_89.
    "sm_90": (GPUTarget("cuda", 90, 32), 232_448),
    "sm_120": (GPUTarget("cuda", 120, 32), 101_376),
    "gfx942": (GPUTarget("hip", "gfx942", 64), 65_536),
}


@dataclasses.dataclass
class AbsentDriver:
    target: GPUTarget

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def describe(compiled):
    if "amdgcn" in compiled.asm:
        code = compiled.asm["amdgcn"]
        registers, spilled = (
            re.search(rf"\.{field}:\s+(\d+)", code)[1] for field in ("vgpr_count", "vgpr_spill_count")
        )
    else:
        code = compiled.asm["ptx"]
        with tempfile.NamedTemporaryFile() as binary:
            binary.write(compiled.asm["cubin"])
            binary.flush()
            usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary.name], text=True)
        registers, spilled = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    return {
        "registers": int(registers),
        "spilled": int(spilled),
        "shared": compiled.metadata.shared,
        "matrix": bool(re.search(r"mma\.|v_mfma", code)),
        "atomics": bool(re.search(r"\b(atom|red)\.|_atomic_", code)),
        "wide_loads": bool(re.search(r"ld\.global\.v4|cp\.async\.cg|load_dwordx4", code)),
    }


def runs(which):
    """(record, arguments, dtype, whether to be deterministic, whether to use TF32 and 64-bit offsets)."""
    for record in all_records():
        if which == "odd":  # Triton turns an argument of 1 into a constant, which the interpreter does not.
            yield record, record.small(1), torch.float16, True, False
            yield record, next(iter(record.cases.values()))(), torch.float32, False, True
            continue
        for arguments in record.typical():
            for dtype in (torch.float32, torch.float16, torch.bfloat16):
                yield from ((record, arguments, dtype, in_order, False) for in_order in (False, True))


def main(name, which="typical"):
    target, shared_memory = TARGETS[name]
    triton.runtime.driver.set_active(AbsentDriver(target))
    platform.PROFILES["h100"] = dataclasses.replace(platform.PROFILES["h100"], fast_memory=shared_memory)
    torch.version.hip = "any" if target.backend == "hip" else None
    seen = set()

    def compile_only(self, grid, arguments, options):
        compiled = self.compiled.warmup(*arguments, grid=grid, **options)
        if compiled.hash not in seen:
            seen.add(compiled.hash)
            label = {"kernel": f"{self.__module__}.{self.__name__}", "dtype": str(dtype), "in_order": in_order}
            print(json.dumps(label | {"operator": record.name} | describe(compiled)), flush=True)

    launcher.kernel.start, usual_width = compile_only, launcher.WIDE_FROM
    for record, arguments, dtype, in_order, unusual in runs(which):
        torch.backends.cuda.matmul.fp32_precision = "tf32" if unusual else "ieee"
        launcher.WIDE_FROM = 0 if unusual else usual_width
        with (
            settings.applied(settings.Settings(backend="interpreter")),
            deterministic() if in_order else contextlib.nullcontext(),
        ):
            record.run(record.place(arguments, "cpu", dtype, mixed=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
