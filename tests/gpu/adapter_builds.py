"""Calls of the point and box operators that only adapters reach, so that their kernels are built too.

A whole record would cost each of them all the generic tests. Their own tests are in their families' folders.
"""

import dataclasses
from collections.abc import Callable

import torch

from driveops.core.operator import OPERATORS
from driveops.ops._shared.samples import Samples
from driveops.ops.roi.samples import scene


@dataclasses.dataclass(frozen=True, kw_only=True)
class Built(Samples):
    """As much of a record as `list_launches` reads."""

    family: str
    typical: Callable[[], list[dict]]


def built(family, name, make, forms=({},), adds_atomically=False):
    """`make` takes a size and one of the `forms`, and gives the operator's arguments in their order."""
    operator = OPERATORS[name]

    def call(**arguments):
        is_avoided = adds_atomically and torch.are_deterministic_algorithms_enabled()
        return [] if is_avoided else operator.call(*arguments.values())

    def named(size, form):
        return dict(zip([each.name for each in operator.schema.parameters], make(size, **form), strict=True))

    call.__name__ = name
    return Built(
        call,
        small=lambda size: named(size, forms[0]),
        cases={"few": lambda: named(2, forms[0])},
        family=family,
        typical=lambda: [named(16, form) for form in forms],
    )


def one_scan(size):
    return torch.tensor([size]).int()


def grids(size, reduce):
    points, features, boxes = scene((), size, 1, size).values()
    return points, features, boxes, boxes, [1, 1, 1], 2, reduce


def gradient(size, reduce):
    winners = torch.zeros(1, 1, 1, 1, size).int()
    return winners.float(), torch.zeros(1, 1, 1, 1, 2).int(), winners, size, reduce


def renumbering(size, form, is_stacked=True):
    counts = one_scan(size) if is_stacked else None
    return torch.zeros(size, size).int(), counts, counts, form


def runs(size):
    return torch.rand(size, 3), torch.rand(1, size, 3), torch.arange(size).int(), torch.tensor([[0, size]]).int()


def neighbours(size):
    return torch.rand(size, 3), torch.rand(1, 3), one_scan(size), one_scan(1), 1.0, False, [1, 1, 1], False, 9, False


def planes(size):
    return torch.rand(size, 5 * size), torch.rand(size), None, torch.arange(size), None, None, 1, size


def residual_block(size):
    image = torch.rand(1, 16 * size, size, size).contiguous(memory_format=torch.channels_last)
    weight = torch.rand(16 * size, 16 * size, 3, 3)
    return image, torch.rand(1, 18, size, size), weight, None, None, [1, 1], [1, 1, 1, 1], [1, 1], image, True


def fused_layer(size, width):
    rows, table = torch.rand(size, width), torch.zeros(size, 27).int()
    return rows, torch.rand(27, width, width), torch.rand(width), table, torch.arange(size), rows, True


REDUCTIONS = ({"reduce": "max"}, {"reduce": "mean"})
FORMS = ({"form": "ball"}, {"form": "rows"}, {"form": "nearest"}, {"form": "ball", "is_stacked": False})
RECORDS = [
    built("bev", "sum_links_into_planes", planes),
    built("boxes", "aligned_overlap_with_margin", lambda size: (torch.rand(size, 5), torch.rand(size, 5), 0.01)),
    built("deform_conv", "deform_conv2d_fused", residual_block),
    built("points", "cube_neighbours", neighbours),
    built("points", "furthest_sample_in_runs", lambda size: (torch.rand(size, 3), one_scan(size), one_scan(1), 1)),
    built("points", "furthest_sample_of_stack", lambda size: (torch.rand(size, 3), one_scan(size), one_scan(1), 1)),
    built("points", "renumber_in_stack", renumbering, FORMS),
    built("points", "three_nearest_in_runs", runs),
    built("roi", "roi_grids", grids, REDUCTIONS),
    built("roi", "roi_grids_gradient", gradient, REDUCTIONS, adds_atomically=True),
    built("sparse", "sparse_fused_conv", fused_layer, ({"width": 32}, {"width": 128})),
]
