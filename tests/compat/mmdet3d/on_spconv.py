"""Runs mmdetection3d on "spconv". It needs a process of its own, since mmdetection3d chooses its layers on import.

python -m tests.compat.mmdet3d.on_spconv detectors FOLDER
python -m tests.compat.mmdet3d.on_spconv minkunet
"""

import sys
from pathlib import Path

import torch

import driveops

MINKUNET = "minkunet/minkunet34_w32_spconv_8xb2-laser-polar-mix-3x_semantickitti"


def compare_detectors(folder):
    """Each file has the state and the outputs that a detector had on "mmcv"."""
    from tests.compat.mmdet3d.detectors import build, outputs_of, sparse_layers
    from tests.support import assert_close

    for file in sorted(Path(folder).iterdir()):
        name, state, expected = torch.load(file, weights_only=False)
        model = build(name)
        assert all(type(layer).__module__.startswith("driveops.") for layer in sparse_layers(model))
        for parameter in model.parameters():
            parameter.detach().fill_(torch.nan)  # Both processes start from one seed, which would hide a failed load.
        model.load_state_dict(state)
        outputs = outputs_of(name, model)
        assert outputs.keys() == expected.keys()
        for part, wanted in expected.items():
            print(name, part, flush=True)
            assert_close(outputs[part], wanted)
        print(f"{name} agrees, with {len(sparse_layers(model))} sparse layers", flush=True)


def run_minkunet():
    import mmdet3d
    from mmdet3d.structures import Det3DDataSample, PointData
    from mmengine.optim import OptimWrapper

    from driveops.bench import scene
    from tests.compat.mmdet3d.detectors import sparse_layers
    from tests.compat.mmdet3d.steps import build_model

    frame = scene.frame("kitti")
    in_a_box = driveops.points_in_boxes(frame.points, frame.boxes) >= 0

    def batch():
        sample = Det3DDataSample(gt_pts_seg=PointData(pts_semantic_mask=in_a_box.long()))
        return {"inputs": {"points": [frame.points.clone()]}, "data_samples": [sample]}

    model = build_model(mmdet3d, MINKUNET)
    with torch.no_grad():
        (result,) = model.eval().test_step(batch())
    assert result.pts_seg_logits.pts_seg_logits.shape == (19, len(frame.points))
    assert result.pts_seg_logits.pts_seg_logits.isfinite().all()
    print("tested", flush=True)

    layers = sparse_layers(model)
    before = [layer.weight.detach().clone() for layer in layers]
    optimizer = OptimWrapper(torch.optim.SGD(model.parameters(), lr=1e-2))
    first, second = (model.train().train_step(batch(), optimizer)["loss"] for _ in range(2))
    assert second < first
    assert all(layer.weight.isfinite().all() for layer in layers)
    assert not any(torch.equal(layer.weight, weight) for layer, weight in zip(layers, before, strict=True))
    print(f"trained {len(layers)} sparse layers", flush=True)


if __name__ == "__main__":
    driveops.compat.install("mmcv", "spconv")
    if sys.argv[1] == "detectors":
        compare_detectors(sys.argv[2])
    else:
        driveops.compat.install("cuda_on_cpu")  # Its preprocessor sends the points' voxels to a GPU.
        run_minkunet()
