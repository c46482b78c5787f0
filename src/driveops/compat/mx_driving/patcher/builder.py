"""The older interface, in which a patch is a function of a module and options."""

import copy
from typing import Any, Self

from driveops.compat.mx_driving.patcher import named
from driveops.compat.mx_driving.patcher.kinds import Function, LegacyPatch, LegacyPatchWrapper, Options, Patch
from driveops.compat.mx_driving.patcher.patcher import Patcher, PatcherBase


class PatcherBuilder(PatcherBase):
    def __init__(self) -> None:
        super().__init__()
        self._patches: dict[str, list[LegacyPatchWrapper]] = {}

    def add_module_patch(self, module_name: str, *patches: LegacyPatchWrapper) -> Self:
        for patch in patches:
            if not isinstance(patch, LegacyPatchWrapper):
                raise TypeError(f"patches must each be a Patch(function), got {patch!r}")
        self._patches.setdefault(module_name, []).extend(patches)
        return self

    def disable_patches(self, *patch_names: str) -> Self:
        self._disabled.update(patch_names)
        return self

    def brake_at(self, brake_step: int) -> Self:
        return super().brake_at(brake_step)

    def build(self, allow_internal_format: bool = False) -> Patcher:
        patcher = Patcher().disable(*self._disabled).allow_internal_format(allow_internal_format)
        patcher._watch = copy.copy(self._watch)
        for module, patches in self._patches.items():
            for patch in sorted(patches, key=lambda each: each.priority):
                group = getattr(patch.func, "group", None)
                patcher.add(group or LegacyPatch(patch.func, patch.options, module), options=patch.options)
        return patcher


def _as_function(group: type[Patch]) -> Function:
    def patch(module: Any, options: Options) -> None:
        group.apply_all(options)

    patch.__name__ = str(group.legacy_name)
    vars(patch)["group"] = group
    return patch


def _default_builder() -> PatcherBuilder:
    builder = PatcherBuilder()
    for group in named._DEFAULT_PATCH_CLASSES:
        builder.add_module_patch(group.target_module, LegacyPatchWrapper(_as_function(group)))
    return builder


LegacyPatcherBuilder = PatcherBuilder
default_patcher_builder = _default_builder()
# `msda`, `dc`, `index` and so on.
globals().update({name: _as_function(group) for name, group in named._LEGACY_NAME_TO_CLASS.items()})
