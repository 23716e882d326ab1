"""Questions until the quiz offers a result, its agreement with the model, and the page size."""

import runpy
import shutil
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import askwood
from benchmarks.data import sample_small_surveys
from benchmarks.harness import register_study

ROOT = Path(__file__).parents[2]


def read_friends_survey(new_row_count: int) -> tuple[str, pl.DataFrame, pl.DataFrame]:
    """The synthetic example survey, and new people from the same generator."""
    survey = runpy.run_path(str(ROOT / "examples" / "make_friends.py"))["survey"]
    return (
        "vibe",
        pl.read_csv(ROOT / "examples" / "friends.csv"),
        pl.DataFrame(survey(new_row_count, 1)),
    )


def measure_quizzes(
    surveys: list[tuple[str, pl.DataFrame, pl.DataFrame]], respondent_count: int
) -> None:
    """Learn each survey, and have new people click through its page until a result is offered."""
    from playwright.sync_api import sync_playwright

    player, figures = runpy.run_path(str(ROOT / "tests" / "player.py")), []
    print(f"  {'':34}questions  agree  page kB  step ms  slowest 1%")
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as directory:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for name, training, new in surveys:
            model, path = askwood.learn(training, name).quiz_model, Path(directory, "quiz.html")
            askwood.to_quiz(model, path)
            page.goto(path.as_uri())
            X = model.encode(new[:respondent_count])
            games = player["play_quiz"](
                page, player["decode_answers"](model, X, "?"), answer_all=False, render=True
            )
            full_model_labels = model.predict_labels(model.compute_raw_scores(X, missing="blend"))
            steps = [ms for game in games for ms in game["milliseconds"]] or [0.0]
            row = (
                np.mean([len(game["asked"]) for game in games]),
                np.mean([game["first"]["headline"] for game in games] == full_model_labels),
                path.stat().st_size / 1000,
                *np.percentile(steps, [50, 99]),
            )
            figures.append(row)
            _print_row(f"{name[:22]} ({model.learner})", row)
    if len(figures) > 1:
        _print_row("median", tuple(np.median(figures, axis=0)))
        _print_row("mean", tuple(np.mean(figures, axis=0)))
    print("  targets: at most 15 questions, 98% agreement with the full model, under 1,000 kB")


def _print_row(name: str, row: tuple[float, ...]) -> None:
    print("  {:34}{:9.1f} {:6.1%} {:8.0f} {:8.1f} {:11.1f}".format(name, *row), flush=True)


@register_study("quiz/friends")
def measure_friends_quiz(data_directory: Path) -> None:
    measure_quizzes([read_friends_survey(500)], 150)


@register_study("quiz/young-people")
def measure_young_people_quizzes(data_directory: Path) -> None:
    measure_quizzes(list(sample_small_surveys(data_directory, 20)), 100)
