import importlib

import torch

import driveops
from tests.ops.aggregation.records import RECORDS, aggregation
from tests.support import assert_equal


def test_a_package_finds_the_extension_inside_itself(tmp_path, monkeypatch):
    (tmp_path / "plugin_ops").mkdir()
    (tmp_path / "plugin_ops/__init__.py").write_text("from . import deformable_aggregation_ext as extension")
    monkeypatch.syspath_prepend(tmp_path)
    driveops.compat.install("sparse4d")
    extension = importlib.import_module("plugin_ops").extension

    named = aggregation()
    arguments = [each if each.is_floating_point() else each.int() for each in named.values()]
    output = extension.deformable_aggregation_forward(*arguments)
    totals = [torch.zeros_like(each) for each in arguments if each.is_floating_point()]
    extension.deformable_aggregation_backward(*arguments, torch.ones_like(output), *totals)
    assert_equal([output, *totals], RECORDS[0].run(named, restride=torch.ones_like))
