"""What became of each patch, and how that is told."""

import dataclasses
import enum
import logging
import os
import sys
from typing import Any

from driveops.core import checks

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
_ACTIONS = (*_LEVELS, "silent", "exception", "exit")


class PatchStatus(enum.Enum):
    APPLIED = "applied"
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclasses.dataclass
class PatchResult:
    status: PatchStatus
    name: str
    module: str
    reason: str | None = None


class PatchError(Exception):
    """Raised for an outcome whose action is "exception"."""


class PatcherLogger:
    """Speaks on the first rank only, and tells each outcome once."""

    def __init__(self) -> None:
        self._actions = {PatchStatus.APPLIED: "debug", PatchStatus.SKIPPED: "info", PatchStatus.FAILED: "warning"}
        self._told: set[str] = set()
        self._rank: int | None = None
        self._logger = logging.getLogger("mx_driving.patcher")
        if not self._logger.handlers:
            handler = logging.StreamHandler()
            handler.setFormatter(logging.Formatter("mx_driving.patcher: %(message)s"))
            self._logger.addHandler(handler)
            self._logger.setLevel(logging.INFO)
            self._logger.propagate = False

    def configure(
        self,
        on_apply: str | None = None,
        on_skip: str | None = None,
        on_fail: str | None = None,
        on_error: str | None = None,
    ) -> "PatcherLogger":
        """An error in a patch is a failure here, so `on_error` counts only without `on_fail`."""
        for status, action in zip(PatchStatus, (on_apply, on_skip, on_fail or on_error), strict=True):
            if action is not None:
                checks.one_of("an action", action, _ACTIONS)
                self._actions[status] = action
        return self

    def configure_summary(self, *_: Any, **__: Any) -> "PatcherLogger":
        """There is no summary: each outcome is told as it comes."""
        return self

    set_buffer_enabled = configure_summary

    def set_level(self, level: int) -> "PatcherLogger":
        self._logger.setLevel(level)
        return self

    def set_rank(self, rank: int) -> "PatcherLogger":
        self._rank = rank
        return self

    def tell(self, result: PatchResult, group: str) -> None:
        message = f"{group} {result.status.value}" + (f": {result.reason}" if result.reason else "")
        action = self._actions[result.status]
        if action == "exception":
            raise PatchError(message)
        if action == "exit":
            sys.exit(message)
        if action != "silent" and message not in self._told:
            self._told.add(message)
            self._log(_LEVELS[action], message)

    def debug(self, message: str) -> None:
        self._log(logging.DEBUG, message)

    def info(self, message: str) -> None:
        self._log(logging.INFO, message)

    def warning(self, message: str) -> None:
        self._log(logging.WARNING, message)

    def error(self, message: str) -> None:
        self._log(logging.ERROR, message)

    def _log(self, level: int, message: str) -> None:
        if (os.environ.get("RANK", "0") if self._rank is None else str(self._rank)) == "0":
            self._logger.log(level, message)


patcher_logger = PatcherLogger()
configure_patcher_logging = patcher_logger.configure
set_patcher_log_level = patcher_logger.set_level
