"""The processor that kernels are compiled for: this one, or a portable level that it supports.

`askwood compile --cpu LEVEL` records its level in the cache directory. Every process on a
processor that supports the level then loads those entries, instead of compiling its own.
"""

import functools
import os
import platform
from pathlib import Path

import llvmlite.binding as llvm
import platformdirs
from numba.core.registry import cpu_target

LEVEL_FILE_NAME = "cpu-level"

# LLVM's names for the levels of the x86-64 psABI, and for the features that each requires.
_X86_V2 = ("cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3")
_X86_V3 = (*_X86_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
_X86_V4 = (*_X86_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")
_X86_LEVELS = {"x86-64-v2": _X86_V2, "x86-64-v3": _X86_V3, "x86-64-v4": _X86_V4}
_LEVEL_FEATURES: dict[str, tuple[str, ...]] = {"generic": ()} | (
    _X86_LEVELS if platform.machine().lower() in ("x86_64", "amd64") else {}
)


def get_cache_directory() -> Path:
    return Path(os.environ.get("ASKWOOD_CACHE_DIR") or platformdirs.user_cache_dir("askwood"))


def list_supported_levels() -> list[str]:
    """Return the portable levels whose code this processor can run, from the slowest."""
    features = llvm.get_host_cpu_features()
    return [name for name, required in _LEVEL_FEATURES.items() if all(map(features.get, required))]


def make_level_environment(level: str) -> dict[str, str]:
    """Return the environment variables that make a new process compile for `level`."""
    return {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": ""}


def get_compiler_target() -> tuple[str, str, str]:
    """Return the triple, the CPU name and the features that this process compiles for."""
    return cpu_target.target_context.codegen().magic_tuple()


@functools.cache
def get_preferred_target() -> tuple[str, str, str]:
    """Return the target whose cache entries are tried first, as in `get_compiler_target`."""
    target = get_compiler_target()
    try:
        level = (get_cache_directory() / LEVEL_FILE_NAME).read_text("ascii", "replace")
    except OSError:
        return target
    if "NUMBA_CPU_NAME" in os.environ or level not in list_supported_levels():
        return target
    return target[0], level, ""


def has_cpu_feature(name: str) -> bool:
    """Whether the preferred target has the LLVM feature `name`."""
    _, level, features = get_preferred_target()
    return f"+{name}" in features.split(",") or name in _LEVEL_FEATURES.get(level, ())
