"""A replay gives what the call itself would, on other tensors and other values."""

import torch

from driveops.core import replay
from tests.ops.record import each_record
from tests.support import assert_equal


def other_values(arguments):
    """Floats change, and everything moves to new memory. Integers stay, since they must be valid indices."""

    def changed(value):
        if not torch.is_tensor(value):
            return value
        return value.flip(0) * 0.75 if value.is_floating_point() and value.dim() else value.clone()

    return {name: changed(value) for name, value in arguments.items()}


@each_record
def test_a_replay_gives_the_same_bits(record, monkeypatch):
    for make in (lambda: record.small(2), *record.cases.values()):
        first = make()
        second, third = other_values(first), other_values(other_values(first))
        replay.forget()
        monkeypatch.setattr(replay, "CALLS_BEFORE_RECORDING", 10**9)
        expected = record.run(third)
        monkeypatch.setattr(replay, "CALLS_BEFORE_RECORDING", 1)
        record.run(second)
        record.run(second)
        assert_equal(record.run(third), expected)


@each_record
def test_a_small_forward_call_is_replayed(record, monkeypatch):
    monkeypatch.setattr(replay, "CALLS_BEFORE_RECORDING", 1)
    arguments = record.small(2)
    for _ in range(2):
        record.function(**arguments)
    refused = [kind[0] for kind, recorded in replay._replays.items() if recorded is None]
    assert refused == []
