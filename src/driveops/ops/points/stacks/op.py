import math

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.operator import Operator
from driveops.ops.points.stacks import reference


def _check_index(index: Tensor, counts: Tensor | None, index_counts: Tensor | None) -> None:
    checks.rank("index", index, 2, "(M, S)")
    checks.dtype("index", index, checks.INTEGERS)
    if (counts is None) != (index_counts is None):
        raise ValueError("counts and index_counts must be given together, got one of them")
    if counts is not None and index_counts is not None:
        checks.rank("counts", counts, 1, "(B,)")
        checks.dtype("counts", counts, checks.INTEGERS)
        checks.shape("index_counts", index_counts, tuple(counts.shape), "(B,)")
        checks.dtype("index_counts", index_counts, checks.INTEGERS)
        checks.same_device("index", index, counts=counts, index_counts=index_counts)
        if counts.shape[0] == 0 and index.shape[0] != 0:
            raise ValueError(f"counts must name at least one scan for the {index.shape[0]} rows of index, got none")


def _infer(index: Tensor, counts: Tensor | None, index_counts: Tensor | None, form: str) -> Tensor:
    _check_index(index, counts, index_counts)
    checks.one_of("form", form, reference.FORMS)
    return index.new_empty(index.shape, dtype=torch.int64)


def _infer_groups(features: Tensor, index: Tensor, counts: Tensor, index_counts: Tensor) -> Tensor:
    checks.rank("features", features, 2, "(N, C)")
    checks.dtype("features", features, checks.FLOATS)
    _check_index(index, counts, index_counts)
    checks.same_device("features", features, index=index)
    shape = (index.shape[0], features.shape[1], index.shape[1])
    checks.fits_memory("index", math.prod(shape) * features.element_size())
    return features.new_empty(shape)


def _validate_groups(features: Tensor, index: Tensor, counts: Tensor, index_counts: Tensor) -> None:
    """Only counts that promise too many points can lead an index beyond the features."""
    if not counts.is_cuda and sum(max(count, 0) for count in counts.tolist()) > len(features):
        checks.index_within("index", reference.renumber_in_stack(index, counts, index_counts, "rows"), len(features))


# Of the M rows of `index`, scan b has `index_counts[b]`, and they name its `counts[b]` points. The last scan also has
# any rows that are left over. Without counts there is one scan. `reference.FORMS` says what becomes of each index.
RENUMBER = Operator(
    "renumber_in_stack(Tensor index, Tensor? counts, Tensor? index_counts, str form) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu"),
    infer=_infer,
    reference=reference.renumber_in_stack,
    differentiable=False,
)

# From (N, C) features to (M, C, S), at the "rows" of RENUMBER, with zeros for −1.
GROUP = Operator(
    "group_in_stack(Tensor features, Tensor index, Tensor counts, Tensor index_counts) -> Tensor",
    backends=Backends(__package__, cpu="cpu"),
    infer=_infer_groups,
    reference=reference.group_in_stack,
    validate=_validate_groups,
)
