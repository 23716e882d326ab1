import os
import subprocess
import sys

import joblib
import pytest
import sklearn  # noqa: F401  (loads the OpenMP runtime, as the estimators do)
from threadpoolctl import threadpool_limits

from askwood.utils.threads import resolve_thread_count


def test_threadpoolctl_limits_the_default_but_not_an_explicit_count():
    with threadpool_limits(1):
        assert (resolve_thread_count(), resolve_thread_count(3)) == (1, 3)


def test_joblib_workers_divide_the_cpus():
    worker_count = max(2, joblib.cpu_count())
    tasks = [joblib.delayed(resolve_thread_count)() for _ in range(2)]
    assert joblib.Parallel(worker_count)(tasks) == [1, 1]


@pytest.mark.parametrize("variable", ["PYTHON_CPU_COUNT", "OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT"])
def test_environment_limits_the_default(variable):
    """joblib reads `LOKY_MAX_CPU_COUNT` in the same call as a cgroup quota."""
    code = "from askwood.utils.threads import resolve_thread_count as count; print(count())"
    environment = os.environ | {variable: "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).strip() == b"1"
