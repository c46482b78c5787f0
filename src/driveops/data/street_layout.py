"""Where things stand in a simulated crossroads. The car drives along +x."""

import enum
import math
import random
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.data.raycast import GROUND_Z

LANE = 3.5
KERB = 2.5 * LANE  # From the middle of a road: two lanes and a parking strip.
_PAVEMENT = 4.0
_REACH = 70.0

_PAINTS = (
    (0.75, 0.12, 0.12),
    (0.13, 0.3, 0.65),
    (0.9, 0.9, 0.92),
    (0.2, 0.21, 0.24),
    (0.9, 0.65, 0.12),
    (0.2, 0.5, 0.42),
)
_WALLS = ((0.76, 0.62, 0.5), (0.66, 0.4, 0.33), (0.82, 0.8, 0.74), (0.55, 0.6, 0.66), (0.85, 0.74, 0.55))
_DARK, _SKIN, _BARK, _LEAVES = (0.08, 0.08, 0.1), (0.8, 0.6, 0.48), (0.35, 0.25, 0.18), (0.25, 0.48, 0.22)

Box = tuple[float, float, float, float, float, float, float]
Colour = tuple[float, float, float]


class Surface(enum.IntEnum):
    PLAIN = 0
    FACADE = 1  # Has rows of windows.
    CABIN = 2  # Glass at the sides.


class Layout(NamedTuple):
    solids: Tensor  # (S, 7) boxes that rays can meet. A labelled object is made of several.
    colours: Tensor  # (S, 3)
    surfaces: Tensor  # (S,)
    owners: Tensor  # (S,): the labelled object that each belongs to, or −1.
    boxes: Tensor  # (K, 7)
    labels: list[str]
    crossing: tuple[float, float]  # Where the two roads' middles meet.


def lay_out(seed: int) -> Layout:
    street = _Street(random.Random(seed))
    for road in (0, 1):
        for side in (-1, 1):
            street.fill_side(road, side)
    solids, colours, surfaces, owners = (torch.tensor(column) for column in zip(*street.solids, strict=True))
    return Layout(solids, colours, surfaces, owners, torch.tensor(street.boxes), street.labels, street.crossing)


class _Street:
    def __init__(self, generator: random.Random) -> None:
        self.uniform, self.choice = generator.uniform, generator.choice
        self.crossing = (self.uniform(13, 24), self.choice((0.5, 1.5)) * LANE)
        self.solids: list[tuple[Box, Colour, int, int]] = []
        self.boxes: list[Box] = []
        self.labels: list[str] = []

    def fill_side(self, road: int, side: int) -> None:
        """Road 0 runs along x and road 1 along y. Side −1 is on the right."""

        def place(along: float, across: float) -> tuple[float, float]:
            x, y = (along, side * across) if road == 0 else (-side * across, along)
            return self.crossing[0] + x, self.crossing[1] + y

        heading = road * math.pi / 2 + (math.pi if side > 0 else 0)
        for across, gaps in ((0.5 * LANE, (9, 38)), (1.5 * LANE - 0.3, (9, 38)), (KERB - 1, (6.5, 20))):
            for along in self._spots(gaps, clear=KERB + 3 if across > 2 * LANE else 0):
                # Cars in the crossing may be turning.
                swerve = self.uniform(-0.8, 0.8) if abs(along) < KERB else self.uniform(-0.06, 0.06)
                self._add_car(*place(along, across), heading + swerve)
        for along in self._spots((4, 22), clear=KERB + 1):
            self._add_pedestrian(*place(along, KERB + self.uniform(1.5, 3.3)), self.uniform(-math.pi, math.pi))
        for along in self._spots((12, 24), clear=KERB + _PAVEMENT):
            self._add_tree(*place(along, KERB + 0.7))
        for along in self._spots((13, 20), clear=KERB + _PAVEMENT + 7):
            x, y = place(along, KERB + _PAVEMENT + 6 + self.uniform(0, 3))
            height = self.choice((6.4, 9.6, 12.8, 16.0))
            self._add_solid((x, y, GROUND_Z + height / 2, 12, 12, height, 0), self.choice(_WALLS), Surface.FACADE)

    def _spots(self, gaps: tuple[float, float], clear: float) -> list[float]:
        """Places along a road, at least `clear` from the middle of the crossing."""
        spots = [-_REACH + self.uniform(0, gaps[1])]
        while spots[-1] < _REACH:
            spots.append(spots[-1] + self.uniform(*gaps))
        return [spot for spot in spots if abs(spot) >= clear]

    def _add_car(self, x: float, y: float, yaw: float) -> None:
        size = (self.uniform(3.9, 4.9), self.uniform(1.7, 1.95), self.uniform(1.45, 1.8))
        if math.hypot(x, y) < 5.5 or any(_too_close(x, y, yaw, other) for other in self.boxes):
            return
        paint = self.choice(_PAINTS)
        box = self._add_object("car", x, y, size, yaw)
        self._add_part(box, (-0.5, 0.5), 1.0, (0.15, 0.6), paint)
        self._add_part(box, (-0.38, 0.18), 0.9, (0.6, 1.0), paint, Surface.CABIN)
        for axle in (-0.37, 0.24):
            self._add_part(box, (axle, axle + 0.14), 0.98, (0.0, 0.15), _DARK)

    def _add_pedestrian(self, x: float, y: float, yaw: float) -> None:
        box = self._add_object("pedestrian", x, y, (0.6, 0.65, self.uniform(1.55, 1.9)), yaw)
        self._add_part(box, (-0.3, 0.3), 0.55, (0.0, 0.48), _DARK)
        self._add_part(box, (-0.35, 0.35), 0.85, (0.48, 0.86), self.choice(_PAINTS))
        self._add_part(box, (-0.18, 0.18), 0.32, (0.86, 1.0), _SKIN)

    def _add_tree(self, x: float, y: float) -> None:
        crown = self.uniform(1.8, 2.6)
        self._add_solid((x, y, GROUND_Z + 1.5, 0.3, 0.3, 3.0, 0), _BARK)
        self._add_solid((x, y, GROUND_Z + 3 + crown / 2, crown, crown, crown, self.uniform(0, 1.5)), _LEAVES)

    def _add_object(self, label: str, x: float, y: float, size: tuple[float, float, float], yaw: float) -> Box:
        self.boxes.append((x, y, GROUND_Z + size[2] / 2, *size, math.remainder(yaw, 2 * math.pi)))
        self.labels.append(label)
        return self.boxes[-1]

    def _add_part(
        self,
        box: Box,
        along: tuple[float, float],
        across: float,
        up: tuple[float, float],
        colour: Colour,
        surface: Surface = Surface.PLAIN,
    ) -> None:
        """A solid of the latest object, measured in fractions of its box."""
        x, y, _, length, width, height, yaw = box
        ahead = length * sum(along) / 2
        centre = (x + ahead * math.cos(yaw), y + ahead * math.sin(yaw), GROUND_Z + height * sum(up) / 2)
        size = (length * (along[1] - along[0]), width * across, height * (up[1] - up[0]))
        self.solids.append(((*centre, *size, yaw), colour, int(surface), len(self.boxes) - 1))

    def _add_solid(self, box: Box, colour: Colour, surface: Surface = Surface.PLAIN) -> None:
        self.solids.append((box, colour, int(surface), -1))


def _too_close(x: float, y: float, yaw: float, other: Box) -> bool:
    """Cars may stand side by side only when they are parallel."""
    gap_x, gap_y = other[0] - x, other[1] - y
    beside = abs(gap_y * math.cos(yaw) - gap_x * math.sin(yaw)) > 2.5 and abs(math.sin(other[6] - yaw)) < 0.15
    return math.hypot(gap_x, gap_y) < 5.4 and not beside
