"""`askwood compile` reaches every kernel."""

import subprocess
import sys

LIST_UNUSED_KERNELS = """
import gc, importlib, pkgutil
import askwood
from askwood.compilation.jobs import list_jobs
from askwood.jit.cache import KernelCache
from numba.core.dispatcher import Dispatcher

for job in list_jobs():
    job()
for module in pkgutil.walk_packages(askwood.__path__, "askwood."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
dispatchers = [item for item in gc.get_objects() if issubclass(type(item), Dispatcher)]
kernels = [item for item in dispatchers if isinstance(item._cache, KernelCache)]
linked = {name for item in kernels if item.overloads for name in item.py_func.__code__.co_names}
unused = {item.py_func.__qualname__ for item in kernels if not item.overloads} - linked
print(len(kernels), *sorted(unused))
"""


def test_jobs_use_every_kernel():
    result = subprocess.run(
        [sys.executable, "-c", LIST_UNUSED_KERNELS], capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stderr
    kernel_count, *unused = result.stdout.split()
    assert int(kernel_count) > 100
    assert unused == [], "Add a use of each to compilation/jobs.py."
