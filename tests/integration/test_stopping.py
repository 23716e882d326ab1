"""Ctrl-C ends each long job, and a write that fails leaves the earlier output whole."""

import resource
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from cases import make_estimator

import askwood
from askwood.model.trees import concatenate_trees

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100_000, 10))
Y = X[:, 0] * X[:, 1] + RNG.normal(size=len(X)) > 0
CHAIN = np.arange(400_000.0)[:, None]  # alternating labels give a tree as deep as it is long
MANY_ROUNDS = {"n_estimators": 30_000, "early_stopping": False}


def make_deep_forest(copy_count):
    model = askwood.ForestClassifier(2).fit(X[:3000], Y[:3000]).model_
    return replace(model, trees=concatenate_trees([model.trees] * copy_count))


def prepare_forest_job(job):
    def prepare(is_long):
        model, rows = (
            make_deep_forest(1000 if is_long else 1),
            np.tile(X, (10, 1)) if is_long else X[:50],
        )
        labels = np.resize(Y, len(rows))
        return lambda: job(model, rows, labels)

    return prepare


def prepare_fit(learner, **long_params):
    def prepare(is_long):
        rows = slice(None if is_long else 200)
        return lambda: make_estimator(learner, **(long_params if is_long else {})).fit(
            X[rows], Y[rows]
        )

    return prepare


def prepare_chain_fit(is_long):
    rows = CHAIN if is_long else CHAIN[:600]
    return lambda: askwood.TreeClassifier().fit(rows, rows[:, 0] % 2)


def prepare_tune(learner, grid, **long_params):
    def prepare(is_long):
        rows, searched = (
            slice(20_000 if is_long else 60),
            make_estimator(learner, **long_params if is_long else {}),
        )
        return lambda: askwood.tune(searched, X[rows], Y[rows], grid)

    return prepare


def prepare_identify(is_long):
    features = pl.DataFrame(np.random.default_rng(0).random((600 if is_long else 12, 60)) < 0.2)
    items = features.with_columns(name="item " + pl.int_range(len(features)).cast(str))
    return lambda: askwood.identify(items, "name", optimal=True, time_limit=300)


def prepare_learn(is_long):
    frame = pl.DataFrame(X).with_columns(y=Y)[: None if is_long else 60]
    return lambda: askwood.learn(frame, "y", model="forest", trees=30_000 if is_long else 3)


# Each gives a job that would run for minutes, or a short one that compiles the same kernels.
JOBS = {
    "tree": prepare_chain_fit,
    "forest": prepare_fit("Forest", n_estimators=30_000, max_depth=8),
    "booster": prepare_fit("Boost", **MANY_ROUNDS),
    "ordered booster": prepare_fit("ObliviousBoost ordered", **MANY_ROUNDS),
    "blend": prepare_fit("Auto"),
    "tune": prepare_tune("Boost", {"learning_rate": [0.01, 0.02]}, **MANY_ROUNDS),
    "tune optimal trees": prepare_tune("OptimalTree", {"leaf_cost": [0, 1]}, max_depth=5),
    "identify": prepare_identify,
    "learn": prepare_learn,
    "predict": prepare_forest_job(lambda model, rows, _: model.predict(rows)),
    "shap": prepare_forest_job(lambda model, rows, _: askwood.shap_values(model, rows)),
    "importances": prepare_forest_job(askwood.importances),
    "dependence": prepare_forest_job(
        lambda model, rows, _: askwood.partial_dependence(model, 0, rows)
    ),
}


@pytest.mark.filterwarnings("ignore::askwood.Notice")
@pytest.mark.parametrize("name", JOBS)
def test_ctrl_c_ends_the_job_and_its_threads(name):
    """The clock counts only processor time, so a busy machine changes nothing."""
    JOBS[name](False)()
    job = JOBS[name](True)
    previous_handler = signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, 0.5)
    start = time.process_time()
    try:
        with pytest.raises(KeyboardInterrupt):
            job()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous_handler)
    assert time.process_time() - start < 20  # under a second is typical
    files = {Path(frame.f_code.co_filename) for frame in sys._current_frames().values()}
    assert not [file for file in files if file.is_relative_to(askwood.__path__[0])]
    JOBS[name](False)()


def test_ctrl_c_ends_the_command_quietly_and_writes_nothing(tmp_path):
    pl.DataFrame(X[:5000]).with_columns(y=Y[:5000], id=pl.int_range(5000)).write_csv(tmp_path / "t")
    command = [sys.executable, "-m", "askwood", "learn", "t", "--target", "y", "--model", "forest"]
    with subprocess.Popen(
        [*command, "--trees", "20000", "--max-depth", "6"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stderr.readline().startswith("Note:")  # the table has been read
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=300)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert [path.name for path in tmp_path.iterdir()] == ["t"]


def snapshot_files(directory):
    """Return each file's content and inode, which shows a replacement with equal content."""
    files = [path for path in directory.rglob("*") if path.is_file()]
    return {path: (path.read_bytes(), path.stat().st_ino) for path in files}


WRITERS = {
    "learn": "learn {friends} --target vibe --model tree -o {out}",
    "identify": "identify {examples}/animals.csv --name animal -o {out}",
    "predict": "predict {model} {friends} -o {out}/a.csv",
    "text": "show {model} -o {out}/a.txt",
    "picture": "show {model} -o {out}/a.png",
    "quiz": "quiz {model} --exact -o {out}/a.html",
    "export": "export {model} --to python -o {out}/a.py",
    "onnx": "export {model} --to onnx -o {out}/a.onnx",
}


@pytest.mark.parametrize("name", WRITERS)
def test_full_disk_preserves_existing_output(name, cli, examples, tmp_path):
    friends, out = examples / "friends.csv", tmp_path / "out"
    table = askwood.read_table(friends)
    askwood.ForestClassifier(9).fit(table.drop("vibe"), table["vibe"]).model_.save(tmp_path / "m")
    paths = {"friends": friends, "examples": examples, "model": tmp_path / "m", "out": out}
    arguments = [word.format(**paths) for word in WRITERS[name].split()]
    assert cli(*arguments).code == 0
    before = snapshot_files(out)
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1500, original_limits[1]))
    try:
        run = cli(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert run.code == 1
    assert run.err.splitlines()[-1].startswith(f"Error: Cannot write {out}")
    assert snapshot_files(out) == before
