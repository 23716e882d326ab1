"""The number of CPUs that this process may use."""

import functools
import os
import sys
from typing import Any


def count_available_cpus() -> int:
    """Return the CPUs that affinity, `PYTHON_CPU_COUNT` and a cgroup quota allow."""
    return min(os.process_cpu_count() or 1, _read_cpu_quota())


def get_default_thread_count() -> int:
    """Return the available CPUs, within a limit from `OMP_NUM_THREADS` or threadpoolctl.

    joblib sets that variable in its worker processes, so nested parallelism does not oversubscribe.
    """
    pools = _find_native_thread_pools("sklearn" in sys.modules)
    return min([count_available_cpus(), *(pool.num_threads for pool in pools)])


@functools.cache
def _read_cpu_quota() -> int:
    import joblib

    return joblib.cpu_count()


@functools.cache
def _find_native_thread_pools(is_sklearn_loaded: bool) -> list[Any]:
    """Return threadpoolctl's controllers of OpenMP, or of BLAS where no OpenMP is loaded.

    The argument is the cache key: importing scikit-learn loads an OpenMP runtime.
    """
    from threadpoolctl import ThreadpoolController

    controller = ThreadpoolController()
    return controller.select(user_api="openmp").lib_controllers or controller.lib_controllers
