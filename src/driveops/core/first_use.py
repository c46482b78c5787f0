"""Work that is done once and must not be left half done: importing kernels and compilers, and compiling."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")

_working = threading.Lock()
_forking = threading.Lock()
_this_thread = threading.local()


def run(work: Callable[..., Result], *arguments: Any) -> Result:
    """``work(*arguments)``, which no fork or signal can cut short.

    Ctrl-C raises wherever the main thread happens to be, and a half-imported Numba stays broken. So that thread only
    waits for another: it can be interrupted at once, while the work goes on and serves the next call.
    """
    if _is_working():
        return work(*arguments)
    outcome: Future[Result] = Future()

    def work_alone() -> None:
        with _working:
            _this_thread.is_working = True
            try:
                outcome.set_result(work(*arguments))
            except BaseException as error:
                outcome.set_exception(error)
            finally:
                _this_thread.is_working = False

    main = threading.main_thread()
    if threading.current_thread() is main and main.is_alive():  # No thread can start while Python exits.
        threading.Thread(target=work_alone, name="driveops first use").start()
    else:
        work_alone()
    outcome.exception()  # Waits for it.
    # A fork that has waited for the work goes first. Next this thread may call one of torch's operators for the first
    # time, and a child would inherit the lock under which C++ sets that up.
    with _forking:
        return outcome.result()


def _is_working() -> bool:
    return getattr(_this_thread, "is_working", False)


def _before_fork() -> None:
    """A child that was forked in the middle would inherit Numba's lock, or a module's, held for ever."""
    if not _is_working():
        _forking.acquire()
        _working.acquire()


def _after_fork() -> None:
    if not _is_working():
        _working.release()
        _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
