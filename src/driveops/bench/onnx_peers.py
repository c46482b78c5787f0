"""Deformable convolution in the two inference runtimes that have it. Weights are constants, as in a deployed model."""

from typing import Any

import torch
from torch import Tensor

from driveops.bench.workload import Function


def onnxruntime_convolution(
    input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int, dilation: int, mask: Tensor
) -> Function:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    fed = {"input": input.numpy(), "offset": offset.numpy(), "mask": mask.numpy()}
    node = helper.make_node(
        "DeformConv",
        ["input", "weight", "offset", "bias", "mask"],
        ["output"],
        strides=[stride] * 2,
        pads=[padding] * 4,
        dilations=[dilation] * 2,
        group=input.shape[1] // weight.shape[1],
        offset_group=mask.shape[1] // weight[0, 0].numel(),
    )
    graph = helper.make_graph(
        [node],
        "convolution",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape) for name, array in fed.items()],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weight.numpy(), "weight"), numpy_helper.from_array(bias.numpy(), "bias")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its idle threads would otherwise spin through the turns of the others.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return lambda *_: torch.from_numpy(session.run(None, fed)[0])


def openvino_convolution(
    input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int, dilation: int, mask: Tensor
) -> Function:
    import openvino
    from openvino import opset8

    fed = [tensor.contiguous().numpy() for tensor in (input, offset, mask)]
    parameters = [opset8.parameter(array.shape, array.dtype) for array in fed]
    convolution = opset8.deformable_convolution(
        *parameters[:2],
        opset8.constant(weight.numpy()),
        strides=[stride] * 2,
        pads_begin=[padding] * 2,
        pads_end=[padding] * 2,
        dilations=[dilation] * 2,
        mask=parameters[2],
        group=input.shape[1] // weight.shape[1],
        deformable_group=mask.shape[1] // weight[0, 0].numel(),
        bilinear_interpolation_pad=True,
    )
    model = openvino.Model([opset8.add(convolution, opset8.constant(bias.view(1, -1, 1, 1).numpy()))], parameters)
    options: dict[str, Any] = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    request = openvino.Core().compile_model(model, "CPU", options).create_infer_request()
    return lambda *_: torch.from_numpy(request.infer(fed, share_inputs=True, share_outputs=True)[0])
