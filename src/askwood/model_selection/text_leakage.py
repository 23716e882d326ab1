"""Detecting free text that leaks the target."""

from dataclasses import replace

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.schema import Column, Kind, Schema
from askwood.data.tokenization import split_words
from askwood.data.values import CodedValues
from askwood.data.words import find_common_words, set_words
from askwood.model.metrics import Metric
from askwood.model_selection.leakage import SAMPLE_ROWS, DominantColumn, find_dominant_columns

MAX_PROBED_WORDS = 200


def find_dominant_texts(
    data: Dataset, metric: Metric, groups: np.ndarray | None
) -> list[DominantColumn]:
    """Return the text columns that alone predict the target almost perfectly.

    One is a copy if it is filled in for one outcome only, or if it names the class.
    """
    names = [name for name in data.schema.names if name in data.texts]
    if not names:
        return []
    rows = np.random.default_rng(0).permutation(len(data))[:SAMPLE_ROWS]
    sample = data.take(rows)
    groups = None if groups is None else groups[rows]
    dominant = []
    for name in names:
        values = sample.texts[name]
        column = Column(name, Kind.TEXT)
        words = replace(sample, schema=Schema((column,)), X=np.full((len(rows), 1), np.nan))
        probes = [
            _make_category(sample, name, values.codes >= 0),
            _make_category(sample, name, _find_named_classes(values, data)),
            set_words(words, {name: find_common_words(values)[:MAX_PROBED_WORDS]}),
        ]
        for probe in probes:
            if found := find_dominant_columns(probe, metric, groups):
                is_copy = found[0].is_copy and not probe.schema.has_words
                dominant.append(replace(found[0], is_copy=is_copy))
                break
    return dominant


def _make_category(data: Dataset, name: str, codes: np.ndarray) -> Dataset:
    column = Column(name, Kind.CATEGORY, tuple(range(int(codes.max()) + 1)))
    return replace(data, schema=Schema((column,)), X=codes[:, None].astype(np.float64))


def _find_named_classes(values: CodedValues, data: Dataset) -> np.ndarray:
    """Return for each text 1 plus the index of the longest class label in it, or 0 for none."""
    labels = [f" {' '.join(split_words(str(label)))} " for label in data.target.classes]
    order = sorted(range(len(labels)), key=lambda index: -len(labels[index]))
    texts = (
        f" {' '.join(split_words(str(values.labels[code])))} " if code >= 0 else ""
        for code in values.codes.tolist()
    )
    return np.array([next((1 + k for k in order if labels[k] in text), 0) for text in texts])
