"""Membership inference against the quiz that `learn` writes, from the page's contents alone."""

import base64
import json
import re
import tempfile
import time
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

import askwood
from benchmarks.data import sample_small_surveys
from benchmarks.harness import register_study

SURVEY_COUNT = 24
THRESHOLD_SPLIT = 0


def read_page(page: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the page's JSON, and its model with the arrays unpacked."""

    def inflate(text: str, dtype: str) -> np.ndarray:
        planes = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
        return np.frombuffer(planes.reshape(np.dtype(dtype).itemsize, -1).T.tobytes(), dtype)

    [text] = re.findall(r'id="quiz">(.*?)</script>', page)
    quiz = json.loads(text)
    model = dict(quiz["model"]["plain"])
    for name, packed in quiz["model"]["arrays"].items():
        repeats = inflate(packed["repeats"], "<u4").astype(np.int64)
        indices = np.where(repeats > 0, repeats, np.cumsum(repeats == 0)) - 1
        model[name] = inflate(packed["distinct"], "<f8")[indices]
    return quiz, model


def score_page(page: str, rows: pl.DataFrame, target: str) -> np.ndarray:
    """Return each row's loss, confidence and mean log leaf weight, for numeric two-class data."""
    quiz, model = read_page(page)
    feature_values = {
        column["features"][0]["at"]: rows[column["name"]].cast(pl.Float64).to_numpy()
        for column in quiz["columns"]
    }
    scores, log_weights = np.full(len(rows), model["base"][0]), np.zeros(len(rows))
    values, splits = (
        iter(model["values"]),
        zip(model["leftOffset"], model["leftFractions"], strict=True),
    )
    reached: dict[int, tuple[np.ndarray, float]] = {}
    for node, split in enumerate(model["nodeSplit"].astype(int)):
        mask, weight = reached.pop(node, (np.ones(len(rows), bool), 1.0))
        if split < 0:
            scores[mask] += next(values)
            log_weights[mask] += np.log(max(weight, 1e-12))
            continue
        x = feature_values[int(model["feature"][split])]
        passes = (model["splitType"][split] == THRESHOLD_SPLIT) & (x <= model["threshold"][split])
        goes_left = np.where(np.isnan(x), bool(model["missingGoLeft"][split]), passes)
        left_offset, fraction = next(splits)
        reached[node + int(left_offset)] = mask & goes_left, weight * fraction
        reached[node + int(left_offset) + 1] = mask & ~goes_left, weight * (1 - fraction)
    positive = 1 / (1 + np.exp(-scores)) if model["link"] == "logistic" else scores
    is_positive = (rows[target] == model["classes"][1]).to_numpy()
    loss = -np.log(np.where(is_positive, positive, 1 - positive).clip(1e-6))
    tree_count = max(len(model["treeSize"]), 1)  # an additive model may have no terms
    return np.column_stack((loss, np.abs(positive - 0.5), log_weights / tree_count))


def attack_page(
    page: str, members: pl.DataFrame, non_members: pl.DataFrame, target: str
) -> list[float]:
    """Return the log loss on `others`, then the membership AUC of each of the three signals."""
    signals = [score_page(page, rows, target) for rows in (members, non_members)]
    is_member = np.repeat([1, 0], [len(members), len(non_members)])
    oriented = np.concatenate(signals) * [-1, 1, 1]
    return [signals[1][:, 0].mean(), *(roc_auc_score(is_member, column) for column in oriented.T)]


def print_row(name: str, figures: np.ndarray) -> None:
    blocks = "{:9.4f}{:7.3f}{:7.3f}{:7.3f}" * 2
    print(f"  {name[:34]:34}" + blocks.format(*figures), flush=True)


@register_study("publication/membership")
def measure_membership(data_directory: Path) -> None:
    print(f"  {'':34}{'the fitted model':>30}{'the published page':>30}")
    print(f"  {'':34}" + f"{'log loss':>9}{'loss':>7}{'conf.':>7}{'weight':>7}" * 2)
    results = []
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        for target, members, non_members in sample_small_surveys(data_directory, SURVEY_COUNT):
            learned = askwood.learn(members, target)
            learned.save(directory)
            fitted = askwood.to_quiz(learned.model, exact=True)
            published = Path(directory, "quiz.html").read_text("utf-8")
            attacks = [
                attack_page(page, members, non_members, target) for page in (fitted, published)
            ]
            results.append(np.ravel(attacks))
            print_row(f"{target[:22]} ({learned.summary()['quiz']['method']})", results[-1])
    means = np.mean(results, axis=0)
    print_row("mean", means)
    print_row("maximum", np.max(results, axis=0))
    print(f"  log loss {means[4] / means[0] - 1:+.2%}")
    print("  targets: AUC at most 0.55 on average and 0.62 at worst, log loss at most +1.5%")


@register_study("publication/time")
def measure_time(data_directory: Path) -> None:
    friends, seconds = Path(__file__).parents[2] / "examples" / "friends.csv", {}
    for exact_quiz in (False, True, False):  # The first run compiles, and is overwritten.
        start = time.process_time()
        askwood.learn(friends, "vibe", exact_quiz=exact_quiz)
        seconds[exact_quiz] = time.process_time() - start
    print(f"  learn: {seconds[False]:.1f} CPU s, and {seconds[True]:.1f} with exact_quiz=True")
    print("  target: at most 1.5 times as long")
