"""The order in which suppression meets the boxes: class after class, and within each by falling score."""

import itertools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import memory
from driveops.core.constants import Constants
from driveops.core.plan import SERIAL
from driveops.cpu import layout
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer
from driveops.ops._shared.boxes.table import by_falling_score

_FEW_BOXES = 64  # Sorting so many by insertion costs less than calling torch's sort.


class Runs(NamedTuple):
    """Class c has the places from ``bounds[c]`` to ``bounds[c + 1]``. A class may be empty."""

    bounds: Any
    classes: int
    longest: int  # No class has more boxes.


def one_run(count: int) -> Runs:
    return Runs(Constants("q", (0, count)), classes=1, longest=count)


def rank(scores: Tensor) -> Tensor:
    """As `by_falling_score`."""
    count = scores.shape[0]
    if count > _FEW_BOXES:
        return by_falling_score(scores)
    ranked = memory.empty(count, torch.int64)
    _rank_few(SERIAL, scores, scores.stride(0), count, ranked)
    return ranked


def group_by_class(ranked: Tensor, labels: Tensor) -> tuple[Tensor, Runs]:
    """The `ranked` rows in a stable order of their labels, and where each class lies among them."""
    count = ranked.shape[0]
    if count <= _FEW_BOXES:
        order = memory.empty(count, torch.int64)
        bounds = memory.empty(count + 1, torch.int64)
        _group_few(SERIAL, layout.dense(labels, torch.int64), ranked, count, order, bounds)
        return order, Runs(bounds, classes=count, longest=count)
    classes, places = labels[ranked].long().sort(stable=True)
    sizes = classes.unique_consecutive(return_counts=True)[1].tolist()
    return ranked[places], Runs(Constants("q", itertools.accumulate(sizes, initial=0)), len(sizes), max(sizes))


@kernel
def _rank_few(share: Share, scores: Buffer, stride: int, count: int, ranked: Buffer) -> None:
    for row in range(count):
        score = _as_ranked(scores[row * stride])
        place = row
        while place and _as_ranked(scores[ranked[place - 1] * stride]) < score:
            ranked[place] = ranked[place - 1]
            place -= 1
        ranked[place] = row


@inline
def _as_ranked(score: float) -> float:
    return -math.inf if math.isnan(score) else score


@kernel
def _group_few(share: Share, labels: Buffer, ranked: Buffer, count: int, order: Buffer, bounds: Buffer) -> None:
    """`bounds` has room for a class for each box. Those that are not needed are empty, at the end."""
    for taken in range(count):
        row = ranked[taken]
        place = taken
        while place and labels[order[place - 1]] > labels[row]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = row
    classes = 0
    for place in range(count):
        if place == 0 or labels[order[place]] != labels[order[place - 1]]:
            bounds[classes] = place
            classes += 1
    for spare in range(classes, count + 1):
        bounds[spare] = count
