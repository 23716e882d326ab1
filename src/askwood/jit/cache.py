"""The disk cache of compiled kernels.

Numba's own cache misses edits to a callee in another file, shares an unlocked index between
processes, and raises on a read-only install. This one has no index: each entry is one file, written
atomically and named by a hash of everything that its machine code depends on. A process locks an
entry while compiling it, so that others wait for the result instead of repeating the work.

Numba has no public interface for this, so the module uses its private serialization. Without a
cache, every process would spend seconds compiling: see the `learn/first-run` benchmark.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from askwood.jit.cpu import get_cache_directory, get_compiler_target, get_preferred_target
from askwood.jit.fingerprint import compute_fingerprint
from askwood.utils.errors import AskwoodError, emit_warning
from askwood.utils.files import write_bytes

LOCK_TIMEOUT = 60  # in seconds; longer than any one compilation, unless its process is suspended


class KernelCache(NullCache):
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function = function
        self._options = options
        self._fingerprints: dict[Any, str] = {}

    def has_entry(self, signature: Any) -> bool:
        return self._find_entry(signature) is not None

    @contextlib.contextmanager
    def lock_entry(self, signature: Any, is_blocking: bool = True) -> Iterator[bool]:
        """Keep other processes from compiling an entry. Yield False if one of them holds it.

        The lock only saves work, so the block runs whether or not it could be acquired.
        """
        import filelock

        path = self._get_entry_path(signature, get_compiler_target()).with_suffix(".lock")
        is_available = True
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(path, LOCK_TIMEOUT, blocking=is_blocking))
                stack.callback(_remove_lock_file, path)
            except OSError as error:  # a timeout, or a read-only directory
                is_available = not isinstance(error, filelock.Timeout)
            yield is_available

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (path := self._find_entry(sig)) is None:
            return None
        try:
            payload = pickle.loads(path.read_bytes())
        except OSError, EOFError, pickle.UnpicklingError:
            return None
        # Running compiled code needs only the allocator, not Numba's slow-loading typing tables.
        rtsys.initialize(target_context)
        return CompileResult._rebuild(target_context, *payload)

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:
            path = self._get_entry_path(sig, get_compiler_target())
            try:
                write_bytes(path, dumps(cres._reduce()))
            except AskwoodError:
                _warn_unwritable(path.parent)

    def _find_entry(self, signature: Any) -> Path | None:
        targets = (get_compiler_target(), get_preferred_target())
        paths = (self._get_entry_path(signature, target) for target in targets)
        return next(filter(Path.is_file, paths), None)

    def _get_entry_path(self, signature: Any, target: tuple[str, str, str]) -> Path:
        function = self._function
        arguments = tuple(getattr(signature, "args", signature))
        if arguments not in self._fingerprints:
            self._fingerprints[arguments] = compute_fingerprint(function, arguments, self._options)
        versions = (numba.__version__, sys.version, numba.config.BOUNDSCHECK)
        identity = (self._fingerprints[arguments], target, versions)
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
        return get_cache_directory() / f"{function.__name__}-{digest}.kernel"


def _remove_lock_file(path: Path) -> None:
    with contextlib.suppress(OSError):  # Windows removes it on release instead
        path.unlink()


@functools.cache
def _warn_unwritable(directory: Path) -> None:
    emit_warning(
        f"Compiled code cannot be kept in {directory}, so each run compiles again. "
        "Set ASKWOOD_CACHE_DIR to a writable directory."
    )
