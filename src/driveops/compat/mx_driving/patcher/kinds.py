"""The kinds of patch that a script can write."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from driveops.compat.mx_driving.patcher import paths
from driveops.compat.mx_driving.patcher.log import PatchError, PatchResult, PatchStatus, patcher_logger
from driveops.compat.mx_driving.patcher.paths import Skip

Function = Callable[..., Any]
Options = dict[str, Any] | None


class BasePatch:
    name: str
    is_applied = False

    @property
    def module(self) -> str:
        return self.name.partition(".")[0] if "." in self.name else ""

    def apply(self) -> PatchResult:
        try:
            self._change()
        except Skip as reason:
            return PatchResult(PatchStatus.SKIPPED, self.name, self.module, str(reason))
        self.is_applied = True
        return PatchResult(PatchStatus.APPLIED, self.name, self.module)

    def get_info(self, show_diff: bool = False) -> str:
        return self.name

    def _change(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define apply")


def attempt(patch: BasePatch, group: str) -> PatchResult:
    """Applies a patch and tells the outcome. As in mx_driving, a failure does not stop the script unless it asks."""
    try:
        result = patch.apply()
    except PatchError:
        raise
    except Exception as error:
        result = PatchResult(PatchStatus.FAILED, patch.name, patch.module, f"{type(error).__name__}: {error}")
    patcher_logger.tell(result, group)
    return result


@dataclasses.dataclass
class LegacyPatchWrapper:
    """What `Patch(function)` gives, for a `PatcherBuilder`."""

    func: Function
    options: Options = None
    priority: int = 0
    patch_failure_warning: bool = True

    @property
    def name(self) -> str:
        return self.func.__name__


class Patch(BasePatch):
    """A subclass is a named group of patches, which its `patches` lists."""

    legacy_name: str | None = None
    conflicts_with: Sequence[str] = ()
    apply_before_collect = False

    def __new__(cls, *arguments: Any, **named: Any) -> Any:
        return LegacyPatchWrapper(*arguments, **named) if cls is Patch else super().__new__(cls)

    def __init_subclass__(cls, **named: Any) -> None:
        super().__init_subclass__(**named)
        cls.name = vars(cls).get("name") or cls.__name__

    @classmethod
    def patches(cls, options: Options = None) -> Sequence[BasePatch]:
        raise NotImplementedError(f"{cls.__name__} must define patches")

    @classmethod
    def apply_all(cls, options: Options = None) -> list[PatchResult]:
        return [attempt(patch, cls.name) for patch in cls.patches(options)]

    def apply(self) -> PatchResult:
        statuses = {result.status for result in self.apply_all()}
        status = next((each for each in (PatchStatus.FAILED, PatchStatus.APPLIED) if each in statuses), None)
        return PatchResult(status or PatchStatus.SKIPPED, self.name, self.module)

    def __iter__(self) -> Iterator[BasePatch]:
        return iter(self.patches())


@dataclasses.dataclass(eq=False)
class AtomicPatch(BasePatch):
    """Replaces what a dotted path names, and what its `aliases` do.

    Attributes:
        replacement: An object, or its path. It passes through `replacement_wrapper`, if there is one.
        target_wrapper: Makes the replacement from the original.
        precheck: Whether to patch. Its parameters get the attributes of their names.
        runtime_check: Takes each call's arguments, and says whether the replacement or the original serves it.
    """

    target: str
    replacement: Any = None
    _: dataclasses.KW_ONLY
    aliases: Sequence[str] | None = None
    precheck: Function | None = None
    runtime_check: Function | None = None
    replacement_wrapper: Function | None = None
    target_wrapper: Function | None = None

    def __post_init__(self) -> None:
        if self.replacement is None and self.target_wrapper is None:
            raise ValueError(f"the patch of {self.target} needs a replacement or a target_wrapper, got neither")
        self.name = self.target

    def _change(self) -> None:
        _precheck(self.precheck, vars(self))
        reasons = {}
        for path in (self.target, *(self.aliases or ())):
            try:
                self._replace(path)
            except Skip as reason:
                reasons[path] = reason
        if self.target in reasons:
            raise reasons[self.target]

    def _replace(self, path: str) -> None:
        owner_path, _, name = path.rpartition(".")
        if not owner_path:
            raise ValueError(f"a target must be a dotted path, got {path!r}")
        owner = paths.resolve(owner_path)
        original = paths.member(owner, name, path)
        new = paths.resolve(self.replacement) if isinstance(self.replacement, str) else self.replacement
        if new is None and self.target_wrapper is not None:
            new = self.target_wrapper(original)
        elif self.replacement_wrapper is not None:
            new = self.replacement_wrapper(new)
        if self.runtime_check is not None and callable(original) and callable(new):
            new = _choosing(self.runtime_check, new, original)
        if isinstance(owner, dict):
            owner[name] = new
        else:
            setattr(owner, name, new)


def _choosing(check: Function, replacement: Function, original: Function) -> Function:
    @functools.wraps(replacement)
    def choose(*arguments: Any, **named: Any) -> Any:
        try:
            is_fit = check(*arguments, **named)
        except Exception:  # Checks are written for the calls that they want, and trip over others.
            is_fit = False
        return (replacement if is_fit else original)(*arguments, **named)

    return choose


def _precheck(check: Function | None, offered: dict[str, Any]) -> None:
    if check is None:
        return
    wanted = {name: offered[name] for name in inspect.signature(check).parameters if name in offered}
    if not check(**wanted):
        raise Skip("it is not meant for what is installed")


class RegistryPatch(BasePatch):
    """Enters a class, or the one that `module_factory` makes, in a registry of mmcv or mmengine."""

    def __init__(
        self,
        registry: str,
        module_cls: type | None = None,
        *,
        name: str | None = None,
        force: bool = True,
        precheck: Function | None = None,
        module_factory: Function | None = None,
    ) -> None:
        if module_cls is None and (module_factory is None or name is None):
            raise ValueError(f"the patch of {registry} needs a module_cls, or a module_factory and a name")
        self.registry = registry
        self.module_cls = module_cls
        self.module_factory = module_factory
        self.register_name = name or getattr(module_cls, "__name__", None)
        self.force = force
        self.precheck = precheck
        self.name = f"{registry}.{self.register_name}"

    def _change(self) -> None:
        _precheck(self.precheck, vars(self) | {"name": self.register_name})
        register = paths.resolve(f"{self.registry}.register_module")
        entered = self.module_factory() if self.module_factory else self.module_cls
        register(name=self.register_name, force=self.force, module=entered)


class LegacyPatch(BasePatch):
    """Calls `func(module, options)`, which says with an `AttributeError` that it does not apply."""

    def __init__(self, func: Function, options: Options = None, target_module: str | None = None) -> None:
        self.name = getattr(func, "__name__", "legacy_patch")
        if target_module is None:
            raise ValueError(f"the patch {self.name} needs a target_module, got None")
        self.func = func
        self.options = options or {}
        self.target_module = target_module

    @property
    def module(self) -> str:
        return self.target_module

    def _change(self) -> None:
        module = paths.load(self.target_module)
        try:
            self.func(module, self.options)
        except AttributeError as error:
            raise Skip(str(error)) from error
