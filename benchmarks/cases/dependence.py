"""Whether `learn`'s interval holds on new rows when the rows of a table are dependent."""

import json
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import askwood
from askwood.data.schema import Task
from askwood.io.read import load_table
from askwood.model.metrics import METRICS
from askwood.workflows.validation import plan_validation
from benchmarks.harness import register_study

SEEDS = range(100, 107)  # the detector's thresholds were chosen with other seeds
# The first seed compares all models; the others fit one small forest, which is ten times faster.
FAST_OPTIONS = {"model": "forest", "trees": 20}
NEW_ROW_COUNT = 3000
type Frames = tuple[pl.DataFrame, pl.DataFrame]  # the table to learn from, and new rows


@dataclass(frozen=True)
class Scenario:
    name: str
    generate: Callable[[np.random.Generator], Frames]  # the target is the column "y"
    is_null: bool = False  # whether no model can beat guessing on new rows


def make_target(latent: np.ndarray, is_regression: bool) -> np.ndarray:
    return latent if is_regression else np.where(latent > 0, "yes", "no")


def generate_subjects(
    rng: np.random.Generator,
    key: str | None,
    template: str | None = None,
    subject_count: int = 60,
    rows_per_subject: int = 6,
    signal: float = 0.0,
    row_noise: float = 0.0,
    is_regression: bool = False,
) -> Frames:
    """Synthetic subjects with constant attributes, a noisy weight and a random effect each."""

    def draw(count: int, size: int) -> pl.DataFrame:
        subject = rng.permutation(np.arange(count).repeat(size))
        age, height = rng.integers(20, 80, count), rng.integers(150, 195, count)
        dose = rng.normal(size=len(subject))
        latent = (rng.normal(size=count) + signal * (age - 50) / 17)[subject]
        latent += row_noise * (signal * dose + rng.normal(size=len(subject)))
        frame = pl.DataFrame(
            {
                "age": age[subject],
                "height": height[subject],
                "sex": rng.choice(["f", "m"], count)[subject],
                "weight": (rng.normal(75, 12, count)[subject] + rng.normal(size=len(dose))).round(
                    1
                ),
                "dose": dose.round(2),
                "y": make_target(latent, is_regression),
            }
        )
        ids = [template.format(k) if template else k + 1001 for k in subject.tolist()]
        return frame.with_columns(pl.Series(key, ids)) if key else frame

    return draw(subject_count, rows_per_subject), draw(NEW_ROW_COUNT, 1)


def generate_ratings(rng: np.random.Generator, signal: float, copy_count: int) -> Frames:
    """Synthetic ratings, concatenated `copy_count` times."""
    ratings = rng.integers(1, 6, (200 + NEW_ROW_COUNT, 8))
    latent = signal * (ratings[:, :2].sum(axis=1) - 6) / 2 + rng.normal(size=len(ratings))
    frame = pl.DataFrame(ratings).with_columns(y=make_target(latent, False))
    return pl.concat([frame[:200]] * copy_count), frame[200:]


def generate_jittered(rng: np.random.Generator, signal: float, is_regression: bool) -> Frames:
    """Synthetic rows with two copies each, in which every value has a little noise added."""
    X = rng.normal(size=(120 + NEW_ROW_COUNT, 6))
    y = make_target(signal * X[:, 0] + rng.normal(size=len(X)), is_regression)
    copies = np.tile(X[:120], (3, 1)) + rng.normal(0, 0.03, (360, 6))
    train = pl.DataFrame(copies).with_columns(y=np.tile(y[:120], 3))
    return train, pl.DataFrame(X[120:]).with_columns(y=y[120:])


def generate_series(rng: np.random.Generator, process: str, is_regression: bool = True) -> Frames:
    """A synthetic daily series. The new rows are the next period, as long as one test fold."""
    train_count, count = 460, 460 + 460 // 6
    x, noise, progress = rng.normal(size=(2, count)), rng.normal(size=count), np.arange(count) / 460
    autoregressive = np.convolve(rng.normal(size=count), 0.8 ** np.arange(40))[:count]
    latent = {
        "random walk": noise.cumsum(),
        "autoregressive": x[0] + 0.6 * autoregressive,
        "persistent": autoregressive,
        "trend": 3 * progress + x[0] + noise,
        "rotating": 2 * (np.cos(2 * progress) * x[0] + np.sin(2 * progress) * x[1]) + noise,
    }[process]
    dates = [date(2022, 1, 1) + timedelta(days) for days in range(count)]
    frame = pl.DataFrame(
        {"date": dates, "x0": x[0], "x1": x[1], "y": make_target(latent, is_regression)}
    )
    return frame[:train_count], frame[train_count:]


def generate_real_copies(
    rng: np.random.Generator, path: Path, edited: str | None, is_null: bool = False
) -> Frames:
    """200 real rows and a copy of them, with 1 added to the column `edited`."""
    frame = pl.read_parquet(path)
    frame = frame.rename({frame.columns[-1]: "y"})[rng.permutation(len(frame))]
    if is_null:
        frame = frame.with_columns(frame["y"].gather(rng.permutation(len(frame))))
    copy = frame[:200].with_columns(pl.col(edited) + 1) if edited else frame[:200]
    return pl.concat([frame[:200], copy]), frame[200 : 200 + NEW_ROW_COUNT]


def generate_real_visits(rng: np.random.Generator, path: Path, remeasured: list[str]) -> Frames:
    """Four visits by each of 80 real rows, with the `remeasured` columns drawn again each time."""
    frame = pl.read_parquet(path)
    frame = frame.rename({frame.columns[-1]: "y"})[rng.permutation(len(frame))]
    frame = pl.concat([frame[:80]] * 4 + [frame[80 : 80 + NEW_ROW_COUNT]])
    frame = frame.with_columns(
        frame[name].gather(rng.permutation(len(frame))) for name in remeasured
    )
    return frame[:320], frame[320:]


def list_scenarios(data_directory: Path) -> list[Scenario]:
    def define(
        name: str, generate: Callable[..., Frames], null: bool = False, **options
    ) -> Scenario:
        return Scenario(name, partial(generate, **options), null)

    def locate(name: str) -> Path:
        return data_directory / "tables" / f"{name}.parquet"

    subjects, copies, series = generate_subjects, generate_real_copies, generate_series
    numeric = {"is_regression": True, "row_noise": 0.5}
    few = {"key": "subject", "subject_count": 15, "rows_per_subject": 20}
    credit = {"path": locate("credit_g"), "edited": "credit_amount"}
    remeasured = ["credit_amount", "duration", "purpose"]
    return [
        define("numeric id, null", subjects, True, key="patient_id"),
        define("text id, null", subjects, True, key="ref", template="P{:03}"),
        define("email, null", subjects, True, key="contact", template="user{}@example.org"),
        define("no id, null", subjects, True, key=None),
        define("no id, regression, null", subjects, True, key=None, **numeric),
        define("15 subjects, null", subjects, True, **few),
        define("numeric id", subjects, key="patient_id", signal=1.0),
        define("unnamed id, regression", subjects, key="k", signal=1.0, **numeric),
        define("no id", subjects, key=None, signal=1.0),
        define("weak subject effect", subjects, key="customer", signal=1.0, row_noise=1.0),
        define("15 subjects, regression", subjects, signal=1.0, **few, **numeric),
        define("ratings twice, null", generate_ratings, True, signal=0.0, copy_count=2),
        define("ratings three times", generate_ratings, signal=1.0, copy_count=3),
        define("jittered, null", generate_jittered, True, signal=0.0, is_regression=False),
        define("jittered, regression", generate_jittered, signal=1.0, is_regression=True),
        define("credit_g edited", copies, **credit),
        define("credit_g edited, null", copies, True, is_null=True, **credit),
        define("abalone twice", copies, path=locate("abalone"), edited=None),
        define("survey_bfi edited", copies, path=locate("survey_bfi"), edited="age"),
        define("credit_g visits", generate_real_visits, path=credit["path"], remeasured=remeasured),
        define("random walk", series, process="random walk"),
        define("autoregressive", series, process="autoregressive"),
        define("autoregressive, null", series, True, process="persistent", is_regression=False),
        define("trend", series, process="trend"),
        define("rotating coefficients", series, process="rotating", is_regression=False),
    ]


def run_scenario(scenario: Scenario, seed: int) -> tuple[dict, float]:
    """Return `learn`'s summary, and its model's score on the new rows."""
    train, new = scenario.generate(np.random.default_rng(seed))
    task = "number" if train["y"].dtype.is_numeric() else "classes"
    options = {} if seed == SEEDS[0] else FAST_OPTIONS
    with warnings.catch_warnings(action="ignore", category=askwood.Notice):
        # exact_quiz skips the distillation for the quiz, which the score does not depend on.
        learned = askwood.learn(
            train, "y", task=task, random_state=seed, exact_quiz=True, **options
        )
        predictions = learned.model.predict(new)
    y = new["y"].to_numpy()
    score = METRICS["rmse"](y, predictions) if task == "number" else np.mean(predictions == y)
    return learned.summary(), float(score)


@register_study("dependence/coverage")
def measure_coverage(data_directory: Path) -> None:
    covered, false_claims = [], []
    for scenario in list_scenarios(data_directory):
        runs = [run_scenario(scenario, seed) for seed in SEEDS]
        hits = [run["interval"][0] <= score <= run["interval"][1] for run, score in runs]
        claims = [run["beats_baseline"] for run, _ in runs]
        covered += hits
        false_claims += claims if scenario.is_null else []
        claimed, actual = np.mean([(run["score"], score) for run, score in runs], axis=0)
        print(
            f"  {scenario.name:26} claimed {claimed:7.3f}, new rows {actual:7.3f}, "
            f"covered {sum(hits)}/{len(runs)}, beats guessing {sum(claims)}/{len(runs)}",
            flush=True,
        )
    print(f"  coverage {np.mean(covered):.1%} of {len(covered)} runs; target at least 90%")
    print(f"  false claims {np.mean(false_claims):.1%} of {len(false_claims)}; target at most 5%")


def read_public_tables(data_directory: Path) -> Iterator[tuple[str, pl.DataFrame, str, Task]]:
    for directory in (data_directory / "tables", data_directory / "tabarena"):
        for entry in json.loads((directory / "manifest.json").read_text()):
            path = directory / (entry.get("file") or f"{entry['name']}.parquet")
            task = Task.REGRESSION if entry["task"] == "regression" else Task.CLASSIFICATION
            frame = pl.read_parquet(path).drop("fold", strict=False)
            yield f"{directory.name}/{path.stem}", frame, entry["target"], task


@register_study("dependence/public-tables")
def scan_public_tables(data_directory: Path) -> None:
    """Print what the validation step finds in each public table, and its CPU time."""
    for name, frame, target, task in read_public_tables(data_directory):
        with warnings.catch_warnings(action="ignore", category=askwood.Notice):
            table = load_table(frame, target=target)
            data = table.to_dataset(task)
            start = time.process_time()
            plan = plan_validation(table, data)
        seconds = time.process_time() - start
        findings = [
            f"{key} left out" for key in table.feature_names if key not in plan.table.feature_names
        ]
        if plan.groups is not None:
            findings.append(f"{plan.groups.max() + 1:,} groups")
        if plan.time_column:
            findings.append(f"ordered by {plan.time_column}")
        print(f"  {name:52} {len(data):7,} rows {seconds:5.2f} s  {', '.join(findings)}")
