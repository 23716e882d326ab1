"""What a scorecard costs against its additive model, on rows that neither was fitted to."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from askwood.data.cross_validation import make_fold
from askwood.data.dataset import Dataset
from askwood.data.splitting import DEFAULT_FOLD_COUNT, Split
from askwood.learners.scorecard.fit import ScorecardFit, fit_scorecard
from askwood.learners.scorecard.params import ScorecardParams
from askwood.model.conformal import compute_checksum
from askwood.model.file import dump_model_bytes, load_model_bytes
from askwood.model.metrics import METRICS
from askwood.model.model import Link, Model
from askwood.model.points import ScorecardCost, attach_record, read_record
from askwood.model_selection.evaluation import Evaluator

MIN_TEST_ROWS = 2000  # No further fold is fitted once this many rows are tested.
STORED_SCORECARD_KEY = "scorecard_model"  # of `Model.extras`: a checksum, then a model file


def measure_test_cost(additive: Model, fit: ScorecardFit, test: Dataset) -> ScorecardCost:
    """Score `additive` and its scorecard on the rows of `test`."""
    split = Split(np.arange(0), np.arange(len(test)))
    return compute_cost("test", test, [split], [predict_stages(additive, fit, test.X)])


def cross_validate_default_cost(
    additive: Model, data: Dataset, params: ScorecardParams
) -> ScorecardCost:
    """Cross-validate default additive models in place of `additive`, whose options are unknown."""
    from askwood.learners.additive.fit import fit_additive
    from askwood.learners.additive.params import AdditiveParams

    default_params = AdditiveParams(loss="poisson" if additive.link is Link.EXP else None)
    split_count = min(DEFAULT_FOLD_COUNT, math.ceil(DEFAULT_FOLD_COUNT * MIN_TEST_ROWS / len(data)))
    splits = data.splitter.split(data, DEFAULT_FOLD_COUNT, split_count)
    predictions = []
    for split in splits:
        train, test = make_fold(data, split)
        model = fit_additive(train, default_params)
        fit = fit_scorecard(model, params, train.X, train.weight)
        predictions.append(predict_stages(model, fit, test.X))
    return compute_cost("default cross-validation", data, splits, predictions)


def predict_stages(additive: Model, fit: ScorecardFit, X: np.ndarray) -> list[np.ndarray]:
    """Return the predictions of `additive`, of the unrounded lines and of the scorecard."""
    stages = (additive, fit.build_unrounded(), fit.model)
    # Rows with the same total must tie, whatever the rounding errors of their sums.
    return [model.apply_inverse_link(_round_scores(model, X)) for model in stages]


def _round_scores(model: Model, X: np.ndarray) -> np.ndarray:
    scores = model.compute_raw_scores(X)
    return scores.round(12) if model.target.classes else scores


def compute_cost(
    method: Any, data: Dataset, splits: Sequence[Split], predictions: Sequence[Sequence[np.ndarray]]
) -> ScorecardCost:
    """Score the results of `predict_stages` for the test rows of each of `splits`."""
    metric: Any = "auc" if data.target.classes else "rmse"
    evaluator = Evaluator(data, splits, METRICS[metric], 0.5)
    stages = [np.concatenate(stage) for stage in zip(*predictions, strict=True)]
    additive, unrounded, scorecard = (evaluator.estimate_score(stage)[0] for stage in stages)
    interval = evaluator.estimate_difference(stages[-1], stages[0])
    return ScorecardCost(
        method, metric, evaluator.row_count, additive, unrounded, scorecard, interval
    )


def attach_cost(scorecard: Model, cost: ScorecardCost) -> Model:
    record = read_record(scorecard)
    assert record is not None
    return attach_record(scorecard, msgspec.structs.replace(record, cost=cost))


def store_scorecard(additive: Model, scorecard: Model) -> Model:
    """Return `additive` with `scorecard` stored in it, so that no table is needed later."""
    content = _get_checksum(additive) + dump_model_bytes(scorecard)
    stored = np.frombuffer(content, np.uint8)
    return replace(additive, extras={**additive.extras, STORED_SCORECARD_KEY: stored})


def find_scorecard(model: Model) -> Model | None:
    """Return the scorecard that `model` is or stores, unless its trees have changed since."""
    if read_record(model):
        return model
    content = model.extras.get(STORED_SCORECARD_KEY, np.empty(0)).tobytes()
    if not content.startswith(checksum := _get_checksum(model)):
        return None
    return load_model_bytes(content[len(checksum) :], "the scorecard stored in this model")


def _get_checksum(model: Model) -> bytes:
    return compute_checksum(model.base, model.trees).astype("<i8").tobytes()
