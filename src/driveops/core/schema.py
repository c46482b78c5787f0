"""The parts of an operator's schema, such as ``name(Tensor x, int[] stride) -> Tensor``. It has no defaults."""

from typing import NamedTuple


class Parameter(NamedTuple):
    type: str
    name: str


class Schema(NamedTuple):
    name: str
    parameters: tuple[Parameter, ...]
    returns: str

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(' '.join, self.parameters))}) -> {self.returns}"


def parse(text: str) -> Schema:
    call, returns = text.split(" -> ")
    name, parameters = call.removesuffix(")").split("(", maxsplit=1)
    return Schema(name, tuple(Parameter(*each.split()) for each in parameters.split(", ")), returns)
