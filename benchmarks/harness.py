"""The registry of benchmark cases, and their timing."""

import ctypes
import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Workload:
    """One library's work. Only `run` is timed; `loss` scores its result, and lower is better."""

    run: Callable[[], Any]
    loss: Callable[[Any], float] | None = None


Comparison = Callable[[Path], dict[str, Workload]]
COMPARISONS: dict[str, tuple[Comparison, float, int]] = {}
STUDIES: dict[str, Callable[[Path], None]] = {}


def register_comparison(
    name: str, target: float, repeats: int = 3
) -> Callable[[Comparison], Comparison]:
    """Register a function from the data directory to the workloads of "askwood" and its peers.

    `target` is the required speedup over the fastest peer.
    """

    def register(function: Comparison) -> Comparison:
        COMPARISONS[name] = (function, target, repeats)
        return function

    return register


def register_study(name: str) -> Callable[[Callable[[Path], None]], Callable[[Path], None]]:
    """Register a measurement that is not a timed comparison, such as accuracy over many tables."""
    return lambda function: STUDIES.setdefault(name, function)


def measure_wall_time(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def measure_peak_memory(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the peak increase of resident memory in MB, and the result. Needs Linux and glibc."""
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _read_memory_status("VmRSS")
    result = function()
    return (_read_memory_status("VmHWM") - before) / 1024, result


def _read_memory_status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def run_comparison(name: str, data_directory: Path, repeats: int | None, peers: list[str]) -> None:
    """Alternate the libraries, and report each one's best time and last peak memory."""
    function, target, default_repeats = COMPARISONS[name]
    workloads = {
        library: workload
        for library, workload in function(data_directory).items()
        if library == "askwood" or not peers or library in peers
    }
    first_call_seconds, _ = measure_wall_time(workloads["askwood"].run)
    seconds, megabytes, losses = dict.fromkeys(workloads, float("inf")), {}, {}
    for _ in range(repeats or default_repeats):
        for library, workload in workloads.items():
            megabytes[library], (elapsed, result) = measure_peak_memory(
                lambda run=workload.run: measure_wall_time(run)
            )
            seconds[library] = min(seconds[library], elapsed)
            if workload.loss and library not in losses:
                losses[library] = f"loss {workload.loss(result):.5g}"
            del result
    print(f"{name} (first call, with any compilation: {first_call_seconds:.2f} s)")
    for library, elapsed in seconds.items():
        ratio = elapsed / seconds["askwood"]
        figures = f"{elapsed * 1e3:11.3f} ms {ratio:7.2f}x {megabytes[library]:7.0f} MB"
        print(f"  {library:22}{figures}  {losses.get(library, '')}")
    if peer_seconds := [elapsed for library, elapsed in seconds.items() if library != "askwood"]:
        print(
            f"  {min(peer_seconds) / seconds['askwood']:.2f}x the fastest peer; target {target:g}x"
        )
