"""Results that have several parts."""

from typing import TypeVar

import torch

from driveops.core import torch_private

Kind = TypeVar("Kind", bound=type)

RESULTS: list[type] = []


def result(kind: Kind) -> Kind:
    """For a named tuple that a public function returns. Its module, name and fields are then in users' files.

    It lets `torch.export.save` store a program that takes or returns one, and `torch.load` read one by default.
    """
    torch_private.register_named_tuple(kind, f"driveops.{kind.__name__}")
    torch.serialization.add_safe_globals([kind])
    RESULTS.append(kind)
    return kind
