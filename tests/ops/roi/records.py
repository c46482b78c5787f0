import torch

from driveops.ops.roi import samples
from driveops.ops.roi.samples import maps, scene
from tests.ops.record import Record


def record(operator, usual, other, crowding, bad, **rest):
    return Record.of(
        operator,
        large=lambda: scene((2,), 5000, 40, 8, **other),
        typical=lambda: [scene((), 90, 2, 16, **each) for each in (usual, other | crowding)],
        sized=lambda size: scene((1,), size, min(size, 2), 2, **usual),
        empties=[
            lambda sizes=sizes: scene(sizes[:1], *sizes[1:], **usual)
            for sizes in ((0, 2, 2, 2), (2, 0, 2, 2), (2, 2, 0, 2), (2, 9, 2, 0))
        ],
        bad=[({"features": torch.ones(2, 7, 2)}, ValueError, "features must have shape"), *bad],
        **rest,
    )


RECORDS = [
    Record.of(
        samples.ROI_ALIGN_ROTATED,
        large=lambda: maps((32, 20, 9, 70), 4, 7),
        typical=lambda: [maps((2, 256, 8, 8), 3, 7, listed=True, extend_edges=True)],
        sized=lambda size: maps((1, 2, size + 1, 2), min(size, 2), (1, 2), samples=1),
        budget=(5, 0),
        backward_launches=4,
        empties=[
            lambda sizes=sizes: maps(sizes[:4], sizes[4], 1, samples=1, extend_edges=True)
            for sizes in ((0, 2, 2, 2, 1), (1, 0, 2, 2, 1), (1, 2, 0, 2, 1), (1, 2, 2, 0, 1), (1, 2, 2, 2, 0))
        ],
        bad=[
            ({"output_size": 0}, ValueError, "output_size must be from"),
            ({"output_size": 100, "samples": 100}, ValueError, "output_size times samples must be at most 8192"),
            ({"samples": 0}, ValueError, "samples must be from"),
            ({"features": torch.ones(1).expand(2, 1, 1, 2**24 + 3)}, ValueError, "features must have at most"),
            ({"scale": -1.0}, ValueError, "scale must be at least 0"),
            ({"boxes": torch.ones(3, 2, 5)}, ValueError, "boxes must have shape"),
            ({"boxes": torch.ones(2, 2, 6)}, ValueError, r"boxes must have shape \(B, M, 7\)"),
            ({"boxes": torch.ones(2, 5), "images": torch.zeros(3).int()}, ValueError, "images must have shape"),
            ({"boxes": torch.ones(2, 5), "images": torch.zeros(2)}, TypeError, "images must have dtype"),
        ],
    ),
    record(
        samples.ROI_AWARE_POOL3D,
        samples.FEW_CELLS,
        samples.CAPPED_MEAN,
        {"grid_size": 1},
        [
            ({"grid_size": 0}, ValueError, "grid_size must be from"),
            ({"grid_size": 5000}, ValueError, "grid_size asks for"),
            ({"reduce": "avg"}, ValueError, "reduce must be one of"),
        ],
        budget=(11, 1),
        backward_launches=11,
        data_dependent=True,
    ),
    record(
        samples.ROI_POINT_POOL3D,
        samples.FEW_POINTS,
        samples.MANY_POINTS,
        {},
        [({"samples": 0}, ValueError, "samples must be from")],
        budget=(7, 0),
        backward_launches=6,
        exact=True,
    ),
]
