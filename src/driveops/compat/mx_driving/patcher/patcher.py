import os
from typing import Any, Self

from driveops.compat.mx_driving.patcher import imports, named
from driveops.compat.mx_driving.patcher.kinds import BasePatch, Options, Patch, attempt
from driveops.compat.mx_driving.patcher.log import patcher_logger
from driveops.compat.mx_driving.patcher.training import Watch
from driveops.core import checks


class PatcherBase:
    """What `Patcher` and the older `PatcherBuilder` both take."""

    def __init__(self) -> None:
        self._disabled: set[str] = set()
        self._watch = Watch()

    def with_profiling(
        self,
        path: str,
        level: int = 0,
        skip_first: int = 20,
        wait: int = 1,
        warmup: int = 1,
        active: int = 1,
        repeat: int = 1,
    ) -> Self:
        """Writes traces of torch's profiler into the folder `path`."""
        level = checks.integer("level", level, minimum=0, maximum=2)
        schedule = {"skip_first": skip_first, "wait": wait, "warmup": warmup, "active": active, "repeat": repeat}
        self._watch.profiling = {"path": os.fspath(path), "level": level, **schedule}
        return self

    def brake_at(self, step: int) -> Self:
        """Ends the process, with the status 0, after that many training steps."""
        self._watch.last_step = checks.integer("step", step, minimum=0)
        return self


class Patcher(PatcherBase):
    """Applies patches in the order in which they were added. Nothing is undone at the end of a `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self._entries: list[tuple[Any, Options]] = []
        self.is_applied = False

    def add(self, *items: type[Patch] | BasePatch, options: Options = None) -> Self:
        for item in items:
            _check_is_patch(item)
            self._entries.append((item, options))
        return self

    def disable(self, *names: str | type[Patch] | BasePatch) -> Self:
        for name in names:
            self._disabled.add(name if isinstance(name, str) else _check_is_patch(name).name)
        return self

    def skip_import(self, *module_paths: str) -> Self:
        """This and the other two changes to imports take effect at once."""
        for path in module_paths:
            imports.skip(path)
        return self

    def inject_import(self, source_module: str, class_name: str, target_module: str) -> Self:
        imports.inject(source_module, class_name, target_module)
        return self

    def replace_import(
        self,
        module_path: str,
        replacement: str | imports.replace_with | None = None,
        *,
        base_module: str | None = None,
        exports: dict[str, Any] | None = None,
        **attrs: Any,
    ) -> Self:
        given = replacement if isinstance(replacement, imports.replace_with) else imports.replace_with(replacement, {})
        if given.base_module and base_module:
            raise ValueError(f"expected one of replacement and base_module, got {replacement!r} and {base_module!r}")
        if repeated := attrs.keys() & (exports or {}):
            raise ValueError(f"expected each name in exports or as a keyword, got {sorted(repeated)} as both")
        imports.replace(module_path, given.base_module or base_module, given.exports | (exports or {}) | attrs)
        return self

    def allow_internal_format(self, allow: bool = True) -> Self:
        """Only Ascend has such formats, so to forbid them is to change nothing."""
        if allow:
            attempt(named.ForAscend("allow_internal_format"), "allow_internal_format")
        return self

    def disallow_internal_format(self) -> Self:
        return self

    def print_info(self, diff: bool = False) -> Self:
        for item, options in self._enabled():
            patcher_logger.info(f"{item.name}: {', '.join(each.get_info(diff) for each in self._parts(item, options))}")
        return self

    def apply(self, allow_internal_format: bool | None = None) -> Self:
        if self.is_applied:
            patcher_logger.warning("these patches have been applied already")
            return self
        self.allow_internal_format(bool(allow_internal_format))
        entries = self._enabled()
        _check_conflicts([item for item, _ in entries])
        for item, options in entries:
            for patch in self._parts(item, options):
                if not getattr(patch, "is_applied", False):
                    attempt(patch, item.name)
        if self._watch != Watch():
            attempt(self._watch.patch(), "with_profiling and brake_at")
        self.is_applied = True
        return self

    def __enter__(self) -> Self:
        return self.apply()

    def __exit__(self, *_: object) -> None:
        return None

    def _enabled(self) -> list[tuple[Any, Options]]:
        entries = [(item, options) for item, options in self._entries if self._is_enabled(item)]
        return sorted(entries, key=lambda entry: not getattr(entry[0], "apply_before_collect", False))

    def _parts(self, item: Any, options: Options) -> list[BasePatch]:
        if isinstance(item, BasePatch):
            return [item]
        return [patch for patch in item.patches(options) if self._is_enabled(patch)]

    def _is_enabled(self, item: Any) -> bool:
        return self._disabled.isdisjoint((item.name, getattr(item, "legacy_name", None)))


def _check_is_patch(item: Any) -> Any:
    if not (issubclass(item, Patch) if isinstance(item, type) else isinstance(item, BasePatch)):
        raise TypeError(f"expected a subclass of Patch or an instance of BasePatch, got {item!r}")
    return item


def _check_conflicts(items: list[Any]) -> None:
    names = {item.name for item in items}
    for item in items:
        for other in names.intersection(getattr(item, "conflicts_with", None) or ()):
            raise ValueError(f"the patch {item.name} conflicts with {other}; expected one of them to be disabled")


default_patcher = Patcher().add(*named._DEFAULT_PATCH_CLASSES)
