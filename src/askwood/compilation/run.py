"""`compile_kernels`: filling the kernel cache for this processor or for a portable level."""

from concurrent.futures import as_completed
from pathlib import Path

from askwood.compilation.jobs import list_jobs
from askwood.jit.cpu import (
    LEVEL_FILE_NAME,
    get_cache_directory,
    list_supported_levels,
    make_level_environment,
)
from askwood.jit.workers import run_in_workers
from askwood.utils.errors import AskwoodError
from askwood.utils.files import write_bytes
from askwood.utils.progress import track_progress
from askwood.utils.threads import resolve_thread_count


def compile_kernels(cpu: str | None = None, n_jobs: int | None = None) -> Path:
    """Compile every kernel for the level `cpu`, or for this processor. Return the directory."""
    levels = list_supported_levels()
    if cpu is not None and cpu not in levels:
        raise AskwoodError(
            f"`cpu` must be a portable level that this computer can run, not {cpu!r}. "
            f"Choose from {', '.join(levels)}."
        )
    directory = get_cache_directory()
    write_bytes(directory / LEVEL_FILE_NAME, (cpu or "").encode())  # fails early if read-only
    jobs = list_jobs()
    environment = make_level_environment(cpu) if cpu else {}
    with (
        track_progress("Compiling", len(jobs)) as advance,
        run_in_workers(jobs, resolve_thread_count(n_jobs), environment) as futures,
    ):
        for future in as_completed(futures):
            if failure := future.result():
                raise AskwoodError(f"Compilation failed: {failure.splitlines()[-1]}")
            advance(1)
    return directory
