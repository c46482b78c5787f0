from typing import Any

from torch import Tensor

from driveops.core.trial import Source, Trial
from driveops.ops.points.gpu_trials import clouds


def _cylinders(source: Source, points: Tensor, _: Tensor, counts: Any, query_counts: Any, *__: Any) -> tuple[Any, ...]:
    """Their axes are small whole numbers too. Some hold more than the 30 samples, and some fewer."""
    cloud, queries, *both_counts = clouds(source, points, counts, query_counts)
    rotations = source.integers(-1, 2, *queries.shape[:-1], 3, 3, dtype=points.dtype)
    return cloud, queries, *both_counts, 30, rotations, 3.5, (-1.5, 4.5)


cylinder_query = Trial(configuration=lambda *_: None, make=_cylinders)
