import pytest
import torch
from mmengine.optim import OptimWrapper

from tests.compat.mmdet3d.detectors import CONFIGS, batch, build


@pytest.mark.parametrize("name", CONFIGS)
def test_a_test_step_and_a_training_step(name, real_data):
    model = build(name)
    with torch.no_grad():
        (result,) = model.eval().test_step(batch(name))
    assert result.pred_instances_3d.bboxes_3d.tensor.isfinite().all()

    first = next(parameter for parameter in model.parameters() if parameter.requires_grad)
    before = first.detach().clone()
    losses = model.train().train_step(batch(name), OptimWrapper(torch.optim.SGD(model.parameters(), lr=1e-3)))
    assert losses["loss"].isfinite()
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert not torch.equal(first, before)
