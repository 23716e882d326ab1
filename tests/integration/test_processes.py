"""askwood among other processes and threads, and where it cannot write."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from cases import SETTINGS, make_estimator
from learned import LEARNERS, get_fitted_model, make_awkward_table, make_targets

import askwood
from askwood.model.file import dump_model_bytes

PACKAGE = Path(askwood.__file__).parent
TWO_KERNELS = """
import numpy as np
from askwood.model.model import Link, apply_inverse_link
binary = apply_inverse_link(Link.LOGISTIC, np.zeros((1, 1)), 2)
print(binary, apply_inverse_link(Link.SOFTMAX, np.zeros((1, 4)), 4))
"""
EXPECTED_OUTPUT = "[[0.5 0.5]] [[0.25 0.25 0.25 0.25]]\n"


def start_script(script, **variables):
    return subprocess.Popen(
        [sys.executable, "-c", script],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_output(process):
    try:
        return process.communicate(timeout=600)
    finally:
        process.kill()


def test_processes_share_an_empty_cache_and_later_ones_do_not_compile(tmp_path):
    first = list(
        map(
            wait_for_output,
            [start_script(TWO_KERNELS, ASKWOOD_CACHE_DIR=tmp_path) for _ in range(3)],
        )
    )
    assert any("Compiling" in err for _, err in first)
    assert {out for out, _ in first} == {EXPECTED_OUTPUT}
    assert wait_for_output(start_script(TWO_KERNELS, ASKWOOD_CACHE_DIR=tmp_path)) == (
        EXPECTED_OUTPUT,
        "",
    )
    entries = list(tmp_path.iterdir())
    assert len(entries) == 2
    for entry, size in zip(entries, (0, 1000), strict=True):  # as after a power cut
        os.truncate(entry, size)
    assert (
        wait_for_output(start_script(TWO_KERNELS, ASKWOOD_CACHE_DIR=tmp_path))[0] == EXPECTED_OUTPUT
    )


@pytest.fixture
def installed(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(PACKAGE, tmp_path / "site" / "askwood", ignore=ignored)


def test_read_only_install_with_nowhere_to_cache_says_so_and_works(installed, tmp_path):
    before = set(installed.rglob("*"))
    (tmp_path / "file").touch()  # no directory can be made inside it, even by root
    variables = {"PYTHONPATH": installed.parent, "PYTHONDONTWRITEBYTECODE": 1}
    out, err = wait_for_output(
        start_script(TWO_KERNELS, ASKWOOD_CACHE_DIR=tmp_path / "file" / "x", **variables)
    )
    assert out == EXPECTED_OUTPUT
    assert err.count("Set ASKWOOD_CACHE_DIR") == 1
    assert str(installed) in err
    assert set(installed.rglob("*")) == before


def test_upgrade_that_moves_or_changes_a_kernel_compiles_it_again(installed, tmp_path):
    variables = {"PYTHONPATH": installed.parent, "ASKWOOD_CACHE_DIR": tmp_path / "cache"}
    source = "from askwood.jit.compiler import kernel\n@kernel\ndef answer(): return {}\n"
    old, new = installed / "old.py", installed / "new.py"
    old.write_text(source.format(1))
    assert (
        wait_for_output(start_script("from askwood.old import *; print(answer())", **variables))[0]
        == "1\n"
    )
    old.rename(new)
    upgrade = f"open({str(new)!r}, 'w').write({source.format(22)!r})"
    during = f"from askwood.new import *; {upgrade}; print(answer())"
    assert wait_for_output(start_script(during, **variables))[0] == "1\n"
    assert (
        wait_for_output(start_script("from askwood.new import *; print(answer())", **variables))[0]
        == "22\n"
    )


def test_interrupt_during_code_generation_is_not_lost(tmp_path):
    script = f"""
import os, time
from numba.core.codegen import JITCodeLibrary
callback, first = JITCodeLibrary._object_compiled_hook, iter([True])
def interrupted(*arguments):
    if next(first, False):
        os.kill(os.getpid(), {signal.SIGINT.value})
        time.sleep(0.1)
    callback(*arguments)
JITCodeLibrary._object_compiled_hook = interrupted
import numpy as np
from askwood.model.model import Link, apply_inverse_link
try:
    apply_inverse_link(Link.LOGISTIC, np.zeros((1, 1)), 2)
except KeyboardInterrupt:
    print("stopped")
{TWO_KERNELS}"""
    out, err = wait_for_output(start_script(script, ASKWOOD_CACHE_DIR=tmp_path))
    assert out == "stopped\n" + EXPECTED_OUTPUT
    assert "Traceback" not in err


FORK = """
import multiprocessing, numpy as np
from askwood.utils.forks import is_polars_unusable
from cases import SETTINGS, make_estimator
X = np.random.default_rng(0).integers(9, size=(3000, 4)).astype(float)
y = X[:, 0] + X[:, 1] > 8

def predict_bytes(learner):
    assert not is_polars_unusable()
    rows = slice(99 if learner == "Auto" else None)
    fitted = make_estimator(learner, n_jobs=2).fit(X[rows], y[rows])
    return fitted.predict_proba(np.tile(X, (20, 1))).tobytes()

expected = list(map(predict_bytes, SETTINGS))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(predict_bytes, SETTINGS) == expected == list(map(predict_bytes, SETTINGS)))
"""


FORK_AND_POLARS = """
import datetime as dt, multiprocessing, askwood, pandas as pd, polars as pl
from askwood.model.file import dump_model_bytes

columns = {
    "n": [1, None, 3], "x": [0.5, 2, None], "town": ["Ayr", None, "Rye"], "ok": [True, None, False],
    "day": [dt.date(2024, 1, 1), None, dt.date(2025, 1, 1)], "at": [dt.time(9), None, dt.time(10)],
    "pets": [["cat"], None, ["cat", "dog"]],
}
rows = pd.DataFrame({name: cells * 10_000 for name, cells in columns.items()})
rows["y"] = ["a", "b", "c"] * 10_000

def run_in_child(job):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(job).get(120)
        except askwood.AskwoodError as error:
            return "forkserver" in str(error) and "refused"

def read():
    return len(askwood.read_table(rows))

def learn():
    return askwood.learn(rows, "y")

def identify():
    return askwood.identify(rows[:3], "y")

def fit():
    trees = [askwood.TreeClassifier(n_jobs=2).fit(X, y) for X in frames]
    return [(dump_model_bytes(t.model_), t.predict(X).tolist()) for t, X in zip(trees, frames)]

frames, y = [rows.drop(columns="y"), rows[["x"]].to_numpy()], rows["y"]
fit()
print(run_in_child(read))
typed = askwood.read_table(rows).with_columns(
    scale=pl.col("town").cast(pl.Enum(["Rye", "Ayr"])), kind=pl.col("town").cast(pl.Categorical),
    price=pl.col("x").cast(pl.Decimal(9, 2)), zoned=pl.col("day").cast(pl.Datetime("ms", "UTC")),
)
typed = pl.concat([typed[:100], typed[100:]], rechunk=False)
frames, y = [typed.drop("y"), typed["n", "x"]], typed["y"]
print(run_in_child(fit) == fit(), *map(run_in_child, (read, learn, identify)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
@pytest.mark.parametrize(
    ("script", "expected"),
    [(FORK, "True\n"), (FORK_AND_POLARS, "30000\nTrue refused refused refused\n")],
    ids=["every learner", "polars"],
)
def test_forked_child_works_or_raises_a_clear_error(script, expected):
    paths = os.pathsep.join(map(str, (PACKAGE.parent, Path(__file__).parents[1])))
    out, err = wait_for_output(start_script(script, PYTHONPATH=paths))
    assert out == expected, err


def test_concurrent_fits_match_sequential_fits():
    frame, y = make_awkward_table()[0], make_targets(2)

    def fit(learner):
        return dump_model_bytes(make_estimator(learner, n_jobs=2).fit(frame[:150], y[:150]).model_)

    with ThreadPoolExecutor(6) as pool:
        concurrent = list(pool.map(fit, [name for name in SETTINGS for _ in range(2)]))
    assert concurrent[::2] == concurrent[1::2] == list(map(fit, SETTINGS))


@pytest.mark.filterwarnings("ignore::askwood.Notice")
@pytest.mark.parametrize("name", LEARNERS)
def test_threads_share_a_freshly_loaded_model(name, tmp_path):
    frame = make_awkward_table()[0]
    many = frame[np.arange(30_000) % len(frame)]
    jobs = [
        lambda model: model.predict(many).tolist(),
        lambda model: model.predict(frame.row(3, named=True)).tolist(),
        lambda model: model.apply(frame).tolist(),
        lambda model: askwood.shap_values(model, frame[:20]).values.tolist(),
        lambda model: askwood.draw(model).svg,
        (lambda model: askwood.to_quiz(model, exact=True)) if name != "game" else askwood.to_text,
    ]
    expected = [job(get_fitted_model(name)) for job in jobs]
    get_fitted_model(name).save(tmp_path / "model")
    shared = askwood.load(tmp_path / "model")
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda job: job(shared), jobs * 2)) == expected * 2
