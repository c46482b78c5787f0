"""Work that is done once and must not be left half done: importing kernels and compilers, and compiling."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")

_lock = threading.RLock()

if hasattr(os, "register_at_fork"):
    # A child that was forked in the middle would inherit Numba's lock, or a module's, held for ever.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def run(work: Callable[..., Result], *arguments: Any) -> Result:
    """``work(*arguments)``, which no fork or signal can cut short.

    Ctrl-C raises wherever the main thread happens to be, and a half-imported Numba stays broken. So that thread only
    waits for another: it can be interrupted at once, while the work goes on and serves the next call.
    """
    outcome: Future[Result] = Future()

    def work_alone() -> None:
        with _lock:
            try:
                outcome.set_result(work(*arguments))
            except BaseException as error:
                outcome.set_exception(error)

    main = threading.main_thread()
    if threading.current_thread() is main and main.is_alive():  # No thread can start while Python exits.
        threading.Thread(target=work_alone, name="driveops first use").start()
    else:
        work_alone()
    return outcome.result()
