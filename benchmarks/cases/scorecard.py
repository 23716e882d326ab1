"""Scorecards of at most 10 columns and 30 lines, against the full additive model and optbinning."""

import importlib.util
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import askwood
from benchmarks.harness import register_study
from benchmarks.tabarena import Table, read_tables

MAX_COLUMNS = 10
MAX_LINES = 30
# (columns, bins per column). optbinning has no limit on the total, so several shapes are tried.
PEER_SHAPES = ((10, 3), (10, 4), (7, 4), (6, 5), (5, 6))


def score_optbinning(table: Table) -> float:
    """Return the test AUC of the shape that is within the limits and has the best training AUC.

    Its lines for missing and special values are not counted.
    """
    from optbinning import BinningProcess, Scorecard

    train, test = (
        X.with_columns(pl.col(pl.Boolean).cast(pl.Int8)).to_pandas()
        for X in (table.X_train, table.X_test)
    )
    categorical = [name for name, dtype in table.X_train.schema.items() if dtype == pl.String]
    train, test = (X.astype(dict.fromkeys(categorical, object)) for X in (train, test))
    results = []
    for column_count, bin_count in PEER_SHAPES:
        binning = BinningProcess(
            list(train.columns),
            max_n_bins=bin_count,
            categorical_variables=categorical,
            selection_criteria={"iv": {"strategy": "highest", "top": column_count}},
        )
        card = Scorecard(
            binning,
            LogisticRegression(),
            scaling_method="pdo_odds",
            scaling_method_params={"pdo": 20, "odds": 50, "scorecard_points": 600},
            reverse_scorecard=True,
            rounding=True,
        ).fit(train, table.y_train, metric_missing="empirical")
        lines = card.table()["Bin"].map(str)
        if (~lines.isin(["Missing", "Special"])).sum() <= MAX_LINES:
            pairs = ((train, table.y_train), (test, table.y_test))
            results.append([roc_auc_score(y, card.score(X)) for X, y in pairs])
    return float(max(results)[1])


def score_askwood(table: Table) -> list[float]:
    """Return the test AUC of the additive model and of three scorecards, and one's CPU seconds."""
    model = askwood.AdditiveClassifier().fit(table.X_train, table.y_train)
    start = time.process_time()
    cards = [askwood.to_scorecard(model)]
    seconds = time.process_time() - start
    tables = {"data": (table.X_train, table.y_train), "test": (table.X_test, table.y_test)}
    cards.append(askwood.to_scorecard(model, **tables))
    cards.append(askwood.to_scorecard(model, style="credit", positive=1))
    for card in cards:
        assert len(card.used_columns) <= MAX_COLUMNS
        assert len(card.to_frame().filter(section="line")) <= MAX_LINES
    scores = [model.predict_proba(table.X_test)[:, 1]]
    scores += [card.predict_points(table.X_test) for card in cards]
    return [*(roc_auc_score(table.y_test, score) for score in scores), seconds]


@register_study("scorecard/tabarena")
def measure_scorecards(data_directory: Path) -> None:
    has_peer = importlib.util.find_spec("optbinning") is not None
    if not has_peer:
        print("  optbinning is not installed. It pins protobuf, so give it its own environment.")
    titles = ("additive", "card", "with data", "credit", "optbinning", "card CPU s")
    print(f"  {'test AUC (* held out from tuning)':44}" + "".join(f"{x:>11}" for x in titles))
    rows = {False: [], True: []}
    for table in read_tables(data_directory):
        if table.task == "binary":
            with warnings.catch_warnings(action="ignore"):
                *scores, seconds = score_askwood(table)
                scores.append(score_optbinning(table) if has_peer else np.nan)
            rows[table.is_held_out].append(scores)
            name = table.name[:42] + " *" * table.is_held_out
            print(f"  {name:44}" + "".join(f"{x:11.4f}" for x in scores) + f"{seconds:11.2f}")
    groups = {"tuning": rows[False], "held-out": rows[True], "all": rows[False] + rows[True]}
    for name, group in groups.items():
        scores = np.array(group)
        gaps = np.median(scores[:, :1] - scores[:, 1:], axis=0)
        wins = np.count_nonzero(scores[:, 1] >= scores[:, -1])
        title = f"median loss against additive, {name}"
        print(f"  {title:55}" + "".join(f"{gap:11.4f}" for gap in gaps))
        print(f"    the card is at least as good as optbinning's on {wins} of {len(scores)}")
    print("  targets: a median loss of at most 0.015, and no more than optbinning's")
