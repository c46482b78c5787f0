import importlib
import re

from driveops.compat.mx_driving.patcher import paths


def get_version(package: str) -> str | None:
    try:
        module = importlib.import_module(package)
    except ImportError:
        return None
    for name in ("__version__", "version", "VERSION"):
        version = getattr(module, name, None)
        if version is not None:
            return str(version() if callable(version) else version)
    return None


def check_version(package: str, major: int | None = None, minor: int | None = None) -> bool:
    numbers = re.match(r"(\d+)(?:\.(\d+))?", get_version(package) or "")
    if numbers is None:
        return False
    found = [None if number is None else int(number) for number in numbers.groups()]
    return major in (None, found[0]) and minor in (None, found[1])


def is_mmcv_v1x() -> bool:
    return check_version("mmcv", major=1)


def is_mmcv_v2x() -> bool:
    return check_version("mmcv", major=2)


class _MmcvVersion:
    version = property(lambda _: get_version("mmcv"))
    is_v1x = property(lambda _: is_mmcv_v1x())
    is_v2x = property(lambda _: is_mmcv_v2x())
    has_mmcv = available = property(bool)
    has_mmengine = property(lambda _: get_version("mmengine") is not None)

    def __call__(self) -> str | None:
        return get_version("mmcv")

    def __bool__(self) -> bool:
        return self() is not None


def ensure_mmcv_version(expected_version: str) -> None:
    """Imports mmdet and mmdet3d while mmcv claims to be this version, which gets them past their own checks."""
    try:
        mmcv = vars(paths.load("mmcv"))
    except paths.Skip:
        return
    true_version = mmcv["__version__"]
    if true_version == expected_version:
        return
    mmcv["__version__"] = expected_version
    try:
        paths.load("mmdet")
        paths.load("mmdet3d")
    except paths.Skip:
        return
    finally:
        mmcv["__version__"] = true_version


mmcv_version = _MmcvVersion()
patch_mmcv_version = ensure_mmcv_version
