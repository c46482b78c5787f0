import torch

from tests.support import assert_close


def outputs_and_gradients(function, inputs, parameters):
    inputs = [each.clone().requires_grad_() if each.is_floating_point() else each for each in inputs]
    outputs = function(*inputs)
    outputs = [outputs] if torch.is_tensor(outputs) else list(outputs)
    losses = [each.sin().sum() for each in outputs if each.requires_grad]
    if not losses:
        return outputs
    leaves = [each for each in (*inputs, *parameters) if each.requires_grad]
    return [*outputs, *torch.autograd.grad(sum(losses), leaves, materialize_grads=True)]


def assert_compiles(function, calls, **options):
    """That one compiled function gives eager's values and gradients for each of the tuples of tensors in turn."""
    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", **options)
    parameters = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
    for inputs in calls:
        assert_close(
            outputs_and_gradients(compiled, inputs, parameters), outputs_and_gradients(function, inputs, parameters)
        )
