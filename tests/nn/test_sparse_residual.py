import pytest
import torch

from driveops import SparseTensor, nn
from tests.ops.sparse.dense import assert_same_with_gradients, densely, random_sparse
from tests.support import assert_close


@pytest.mark.parametrize("kernel_size", [3, (3, 5)], ids=str)
def test_against_dense_convolutions(kernel_size):
    axes = 3 if kernel_size == 3 else 2
    block = nn.SparseResidualBlock(3, kernel_size, bias=True)
    x = random_sparse(axes, count=60)

    def layer(rows, conv, norm):
        weight = conv.weight.double().permute(-1, -2, *range(axes))
        convolve = torch.conv3d if axes == 3 else torch.conv2d
        grid = convolve(densely(x.with_features(rows)), weight, conv.bias.double(), padding="same")
        rows = grid.movedim(1, -1)[tuple(x.cells.T)]
        return ((rows - rows.mean(0)) / (rows.var(0, correction=0) + 1e-3).sqrt() * norm.weight + norm.bias).float()

    hidden = layer(x.features, block.conv1, block.bn1).relu()
    expected = (layer(hidden, block.conv2, block.bn2) + x.features).relu()
    assert_same_with_gradients(block(x).features, expected, [x.features, block.conv1.weight, block.bn2.weight])


def test_compiles_for_rows_that_values_decide():
    block = nn.SparseResidualBlock(2, (3, 3)).eval()

    def run(grid):
        return block(SparseTensor.from_dense(grid)).dense()

    compiled = torch.compile(run, backend="aot_eager", fullgraph=True)
    with torch.no_grad():
        for share in (0.5, 0):
            grid = torch.randn(1, 2, 5, 6) * (torch.rand(5, 6) < share)
            assert_close(compiled(grid), run(grid))
