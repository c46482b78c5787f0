"""What programs call and what their files hold must keep working, so public_api.txt may only grow.

After adding to the API, ``python -m tests.test_public_api > tests/public_api.txt`` writes it again.
"""

import inspect

import typer

import driveops
from driveops.cli import app
from driveops.core.operator import OPERATORS
from driveops.core.results import RESULTS
from tests.support import ROOT, run_python

LAYERS = {"MultiScaleDeformableAttention": (8, 2, 3, 5), "Conv": (2, 4, 3)}


def signature(function):
    """Without the annotations."""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))


def describe(name, member):
    yield name + signature(member)
    for attribute, value in vars(member).items() if inspect.isclass(member) else ():
        if not attribute.startswith("_") and (inspect.isfunction(value) or isinstance(value, property)):
            yield f"{name}.{attribute}" + (signature(value) if callable(value) else "")


def surface():
    for module in (driveops, driveops.nn, driveops.data, driveops.compat):
        for name in module.__all__:
            if not inspect.ismodule(member := getattr(module, name)):
                yield from describe(f"{module.__name__}.{name}", member)
    for kind in sorted(RESULTS, key=lambda each: each.__name__):  # Pickles name these.
        yield f"result {kind.__module__}.{kind.__name__}({', '.join(kind._fields)})"
    for name in driveops.nn.__all__:
        for sizes in [sizes for part, sizes in LAYERS.items() if part in name]:
            for key, tensor in getattr(driveops.nn, name)(*sizes).state_dict().items():
                yield f"state dict of {name}{sizes}: {key} {tuple(tensor.shape)}"
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"driveops {name} {flag}" for each in command.params for flag in each.opts if flag[0] == "-")
    # Programs that torch.export saved name these.
    yield from sorted(f"torch.ops.driveops.{operator.schema}" for operator in OPERATORS.values())


def test_the_surface_is_the_recorded_one():
    assert list(surface()) == (ROOT / "tests/public_api.txt").read_text().splitlines()


def test_data_loads_on_first_use():
    script = "import sys, driveops; print('PIL' in sys.modules, driveops.data.__name__, hasattr(driveops, 'date'))"
    assert run_python("-c", script) == "False driveops.data False\n"


if __name__ == "__main__":
    print(*surface(), sep="\n")
