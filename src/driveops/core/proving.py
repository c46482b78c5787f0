"""Trying and timing the candidates for one kind of call, and keeping the verdicts and the choice on disk."""

import contextvars
import functools
import hashlib
import logging
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from driveops.core import cache, comparison, devices, settings
from driveops.core.backends import Backends
from driveops.core.gpu_plan import platform_of
from driveops.core.trial import KernelFailure, Source, Trial, summary

Report = Callable[[str, str], None]  # Takes a word for the cause, and a message.

_RUNS = 3  # A race need not show at once.
_PROGRAMS_PER_CORE = 2
_POISON = 0x5A  # For outputs of integers. Those of floats get NaN.
_PASSED = "passed"
_log = logging.getLogger("driveops.compile")


class Provable(Protocol):
    """What is needed of an `Operator`."""

    name: str
    backends: Backends
    reference: Callable[..., Any]

    def kernel(self, backend: str) -> Any: ...

    def outputs_to_fill(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]: ...


def call_kernel(operator: Provable, choice: Hashable, outputs: tuple[Any, ...], arguments: tuple[Any, ...]) -> Any:
    """The choice is None for a kernel that has no candidates."""
    kernel = operator.kernel("gpu")
    return kernel(*outputs, *arguments) if choice is None else kernel(*outputs, *arguments, choice=choice)


class Candidates:
    """The ways to run one kind of call. It keeps none of a call's tensors."""

    def __init__(self, operator: Provable, trial: Trial, kind: tuple[Any, ...], arguments: tuple[Any, ...]) -> None:
        device = arguments[0].device
        self._operator = operator
        self._trial = trial
        self._identity = (_software(), devices.model(device), kind)
        self._findings: dict[str, bytes] = {}
        self._remaining = list(trial.candidates(platform_of(device), *arguments) if trial.candidates else [None])

    def drop(self, choice: Hashable) -> None:
        """For the rest of this process."""
        self._remaining = [each for each in self._remaining if each != choice]

    def choose(self, bucket: int, arguments: tuple[Any, ...], report: Report, otherwise: Any) -> Any:
        """The quickest that passes its trial. In deterministic mode the first, since timings differ between runs."""
        examination = _Examination(self._operator, self._trial, arguments)
        trusted = (each for each in list(self._remaining) if self._passes(each, examination, report))
        if torch.are_deterministic_algorithms_enabled():
            return next(trusted, otherwise)
        offered = list(trusted)
        if len(offered) < 2:
            return offered[0] if offered else otherwise
        return self._stored_choice(bucket, offered) or self._time(bucket, offered, arguments, report, otherwise)

    def choose_from_known(self, bucket: int, report: Report, otherwise: Any) -> Any:
        """Launches nothing."""
        offered = [each for each in self._remaining if self._verdict(each) == _PASSED]
        if not offered:
            report("capture", "none had passed its trial when a graph was captured, so run a step before capturing")
            return otherwise
        return self._stored_choice(bucket, offered) or offered[0]

    def _passes(self, choice: Hashable, examination: "_Examination", report: Report) -> bool:
        """A failed build or a lack of memory is not stored, since it may be mended by the next run."""
        try:
            verdict = self._verdict(choice) or self._keep("verdict", choice, examination.verdict(choice))
        except Exception as error:
            cause, message = _describe(error)
        else:
            if verdict == _PASSED:
                return True
            cause, message = "mismatch", verdict
        report(cause, message)
        self.drop(choice)
        return False

    def _time(
        self, bucket: int, offered: list[Hashable], arguments: tuple[Any, ...], report: Report, otherwise: Any
    ) -> Any:
        """On the call's own arguments, which kernels only read, and into outputs that are then thrown away."""
        _log.info("timing %s", self._operator.name)
        outputs = self._operator.outputs_to_fill(arguments)
        times = {}
        for choice in offered:
            try:
                with devices.made_current(arguments[0].device):
                    times[choice] = clock(functools.partial(call_kernel, self._operator, choice, outputs, arguments))
            except (KernelFailure, torch.OutOfMemoryError) as error:
                report(*_describe(error))
        if len(times) < len(offered):  # Not a result to keep. If all lacked memory, the call itself will say so.
            return min(times, key=times.__getitem__, default=offered[0])
        quickest = min(times, key=times.__getitem__)
        # Another rank may have finished meanwhile, and then all take its choice.
        stored = self._stored_choice(bucket, offered)
        if stored is None:
            self._keep("choice", (bucket, offered), repr(quickest))
        return stored or quickest

    def _stored_choice(self, bucket: int, offered: list[Hashable]) -> Hashable | None:
        stored = self._read("choice", (bucket, offered))
        return next((each for each in offered if repr(each) == stored), None)

    def _verdict(self, choice: Hashable) -> str | None:
        return self._read("verdict", choice)

    def _read(self, topic: str, subject: Any) -> str | None:
        name = self._file(topic, subject)
        stored = self._findings.get(name) or cache.read(name)
        return stored.decode() if stored else None

    def _keep(self, topic: str, subject: Any, finding: str) -> str:
        name = self._file(topic, subject)
        self._findings[name] = finding.encode()  # The folder may be read-only.
        cache.write(name, finding.encode())
        return finding

    def _file(self, topic: str, subject: Any) -> str:
        """One for each finding, so that ranks which share the folder cannot undo each other's."""
        digest = hashlib.sha256(repr((self._identity, subject)).encode()).hexdigest()
        return f"{self._operator.name}-{digest[:24]}.{topic}"


class _Examination:
    """One trial's arguments and expected results, made when the first candidate needs them.

    The reference runs on the CPU, where it takes none of the GPU's memory and shares none of its faults.
    """

    def __init__(self, operator: Provable, trial: Trial, like: tuple[Any, ...]) -> None:
        self._operator = operator
        self._trial = trial
        self._like = like
        self._prepared: tuple[tuple[Any, ...], list[Tensor]] | None = None

    def verdict(self, choice: Hashable) -> str:
        """It is found on a new thread, which has none of the caller's autocast, modes and saved-tensor hooks."""
        _log.info("trying %s", self._operator.name)
        with ThreadPoolExecutor(max_workers=1, thread_name_prefix="driveops trial") as thread:
            return thread.submit(contextvars.copy_context().run, self._judge, choice).result()

    @torch.no_grad()
    def _judge(self, choice: Hashable) -> str:
        self._prepared = self._prepared or self._prepare()
        arguments, expected = self._prepared
        tolerance = comparison.tolerance_for([each for each in (*arguments, *expected) if isinstance(each, Tensor)])
        for run in range(_RUNS):
            outputs = self._operator.outputs_to_fill(arguments)
            for output in _tensors(outputs):
                output.fill_(torch.nan if output.is_floating_point() else _POISON)
            returned = call_kernel(self._operator, choice, outputs, arguments)
            difference = comparison.difference(_tensors(outputs or returned), expected)
            if difference > tolerance:
                which = "it" if choice is None else repr(choice)
                amount = f"{difference:.2g} of the largest value, where {tolerance:.2g} is allowed"
                return f"in run {run + 1} of its trial, {which} differed from the reference by {amount}"
        return _PASSED

    def _prepare(self) -> tuple[tuple[Any, ...], list[Tensor]]:
        device = self._like[0].device
        source = Source(programs=_PROGRAMS_PER_CORE * platform_of(device).vector_cores)
        with settings.backend("reference"):
            arguments = self._trial.make(source, *self._like)
            expected = _tensors(self._operator.reference(*arguments))
        return tuple(each.to(device) if isinstance(each, Tensor) else each for each in arguments), expected


def clock(run: Callable[[], Any]) -> float:
    """The median of a few runs on the current device, in milliseconds."""
    from triton.testing import do_bench

    return do_bench(run, warmup=3, rep=15, return_mode="median")


def _describe(error: Exception) -> tuple[str, str]:
    if isinstance(error, KernelFailure):
        return "build", str(error)
    if isinstance(error, (torch.OutOfMemoryError, MemoryError)):
        return "memory", "there was not enough free memory to try it"
    return "error", f"its trial raised {summary(error)}"


def _tensors(results: Any) -> list[Tensor]:
    return [results] if isinstance(results, Tensor) else [tensor for each in results for tensor in _tensors(each)]


@functools.cache
def _software() -> tuple[str, ...]:
    """A finding holds for these versions, and for this text of the kernels, their plans and their trials."""
    import triton

    package = Path(__file__).parents[1]
    files = sorted([*package.glob("gpu/*.py"), *package.rglob("gpu*.py")])
    sources = hashlib.sha256(b"".join(file.read_bytes() for file in files))
    return triton.__version__, str(torch.__version__), sources.hexdigest()
