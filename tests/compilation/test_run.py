"""`askwood compile`, with its jobs reduced to one small kernel."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from askwood.compilation import run
from askwood.jit.cpu import LEVEL_FILE_NAME, list_supported_levels
from askwood.model.model import Link, apply_inverse_link

USE_KERNEL = """
import numpy as np
from askwood.model.model import Link, apply_inverse_link
print(apply_inverse_link(Link.LOGISTIC, np.zeros((1, 1)), 2))
"""


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    job = partial(apply_inverse_link, Link.LOGISTIC, np.zeros((1, 1)), 2)
    monkeypatch.setattr(run, "list_jobs", lambda: [job])
    monkeypatch.setenv("ASKWOOD_CACHE_DIR", str(tmp_path))
    return tmp_path


def is_compiled_on_use():
    environment = {name: value for name, value in os.environ.items() if "NUMBA_CPU" not in name}
    result = subprocess.run(
        [sys.executable, "-c", USE_KERNEL], env=environment, capture_output=True, text=True
    )
    assert result.stdout == "[[0.5 0.5]]\n"
    return "Compiling" in result.stderr


def test_process_loads_the_kernels_of_a_portable_level_only_if_it_is_recorded(cache_directory, cli):
    level = list_supported_levels()[-1]
    result = cli("compile", "--cpu", level)
    assert (result.code, result.err) == (0, f"Compiled for {level} in {cache_directory}\n")
    assert not is_compiled_on_use()
    (cache_directory / LEVEL_FILE_NAME).write_text("a level of another architecture")
    assert is_compiled_on_use()


def test_unknown_level_is_refused_with_the_choices(cache_directory, cli):
    result = cli("compile", "--cpu", "pentium")
    assert result.code == 1
    assert "--cpu" in result.err
    assert "Choose from generic" in result.err
    assert not list(cache_directory.iterdir())


def test_failed_job_is_an_error(cache_directory, cli, monkeypatch):
    monkeypatch.setattr(run, "list_jobs", lambda: [partial(int, "x")])
    result = cli("compile")
    assert result.code == 1
    assert "Compilation failed: ValueError" in result.err
