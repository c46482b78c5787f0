from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.ops._shared.feature_maps import tables
from driveops.ops.attention import plan, reference
from driveops.ops.attention.sizes import measure


def deformable_attention(
    value: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Multi-scale deformable attention: for each query and head, a weighted sum of P bilinear samples on L levels.

    Under autocast `value` keeps its dtype, and `locations` and `weights` take f32.

    Args:
        value: (B, S, M, D), all levels flattened, for M heads of D channels.
        spatial_shapes: (L, 2) integers, the height and width of each level.
        level_starts: (L,) integers, the row of S where each level begins.
        locations: (B, Q, M, L, P, 2), as (x, y) with the map from 0 to 1. Of the dtype of `value`, or f32.
        weights: (B, Q, M, L, P), used as given. Of the dtype of `value`, or f32.

    Returns:
        (B, Q, M·D).
    """
    checks.tensors(
        value=value, spatial_shapes=spatial_shapes, level_starts=level_starts, locations=locations, weights=weights
    )
    return _FORWARD.call(value, spatial_shapes, level_starts, locations, weights)


def _infer(value: Tensor, *rest: Tensor) -> Tensor:
    sizes = measure(value, *rest)
    return value.new_empty((sizes.batch, sizes.queries, sizes.heads * sizes.channels))


_FORWARD = Operator(
    "deformable_attention(Tensor value, Tensor spatial_shapes, Tensor level_starts, Tensor locations, Tensor weights) "
    "-> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="onnx"),
    infer=_infer,
    reference=reference.deformable_attention,
    plan=plan.deformable_attention,
    validate=tables.validate,
    autocast=tables.keep_coordinates_precise,
)
define_backward(_FORWARD, "value", "locations", "weights")

publish(deformable_attention, main=_FORWARD)
