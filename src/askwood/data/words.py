"""Choosing the words of free-text columns, and adding them to a dataset or removing them.

Until `add_words`, a text column has no levels and one feature, which is missing throughout.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.free_text import encode_words
from askwood.data.schema import Column, Kind, Schema
from askwood.data.splitting import Splitter
from askwood.data.tokenization import split_words
from askwood.data.values import CodedValues
from askwood.data.vocabulary import get_word_set
from askwood.utils.errors import emit_warning

MIN_WORD_SUBJECTS = 5  # a rarer word could identify who wrote it
MAX_WORD_LENGTH = 30
MAX_WORDS = 2000  # of all text columns together, as are the next two
MIN_WORD_LIMIT = 16
MAX_WORD_CELLS = 2**26  # rows times words
MAX_SAMPLE_ROWS = 50_000
MAX_SAMPLE_CHARACTERS = 30_000_000
RESERVED_FRACTION = 0.1
MIN_CHI_SQUARED = 12.0  # which an unrelated word exceeds with a probability of 0.0005
MAX_SCORED_OUTPUTS = 20
MIN_COPY_LENGTH = 80  # in characters; two people may write the same shorter text


def add_words(data: Dataset, subjects: np.ndarray | None = None) -> Dataset:
    """Give each text column a yes/no feature for each of its most frequent words.

    `subjects` has a code for each row, and defaults to the splitter's groups. In a table too long
    for `MAX_WORDS`, words that predict the target come first. They are chosen on rows that the
    result's splitter never tests, so that the choice cannot inflate a validation score.
    """
    texts = {name: values for name, values in data.texts.items() if name in data.schema.names}
    if not texts:
        return data
    subjects = data.splitter.groups if subjects is None else subjects
    total_limit = min(MAX_WORDS, max(MIN_WORD_LIMIT, MAX_WORD_CELLS // len(data)))
    limit = max(1, total_limit // len(texts))
    vocabularies = {name: find_common_words(values, subjects) for name, values in texts.items()}
    if total_limit < MAX_WORDS and max(map(len, vocabularies.values())) > limit:
        is_reserved = _reserve_rows(data.splitter, len(data))
        data = replace(data, splitter=replace(data.splitter, is_reserved=is_reserved))
        rows = np.flatnonzero(is_reserved)
        targets = _encode_targets(data.y[rows], len(data.target.classes))
        for name, words in vocabularies.items():
            vocabularies[name] = _rank_by_target(words, texts[name][rows], targets)
    for name in (name for name, words in vocabularies.items() if not words):
        emit_warning(
            f"Column {name!r} is left out: it is free text, and has no word that "
            f"{MIN_WORD_SUBJECTS} subjects used."
        )
    return set_words(data, {name: words[:limit] for name, words in vocabularies.items()})


def find_common_words(values: CodedValues, subjects: np.ndarray | None = None) -> list[str]:
    """Return the words of enough subjects in a sample of the texts, the most frequent first."""
    rows = np.flatnonzero(values.codes >= 0)
    rows = np.random.default_rng(0).permutation(rows)[:MAX_SAMPLE_ROWS]
    texts = [str(values.labels[code]) for code in values.codes[rows].tolist()]
    sample_size = 1 + np.cumsum(list(map(len, texts))).searchsorted(MAX_SAMPLE_CHARACTERS)
    texts_by_subject: dict[int, list[str]] = {}
    sample_subjects = (rows if subjects is None else subjects[rows])[:sample_size].tolist()
    for subject, text in zip(sample_subjects, texts, strict=False):
        texts_by_subject.setdefault(subject, []).append(text)
    counts: Counter[str] = Counter()
    for subject_texts in texts_by_subject.values():
        counts.update(set(split_words(" ".join(subject_texts))))
    # A marker such as N/A is missing in a file and text in a database, and must score alike.
    excluded = set(split_words(" ".join(get_word_set("blank")))) - {"value", "name", "blank"}
    ranked = sorted((-count, word) for word, count in counts.items() if count >= MIN_WORD_SUBJECTS)
    return [word for _, word in ranked if len(word) <= MAX_WORD_LENGTH and word not in excluded]


def _reserve_rows(splitter: Splitter, row_count: int) -> np.ndarray:
    """Return a mask of whole groups: the earliest if the rows have times, or else random ones."""
    groups = np.arange(row_count)
    if splitter.groups is not None:
        groups = np.unique(splitter.groups, return_inverse=True)[1]
    sizes = np.bincount(groups)
    order = np.random.default_rng(0).permutation(len(sizes))
    if splitter.times is not None:
        last_times = np.zeros(len(sizes), np.int64)
        np.maximum.at(last_times, groups, splitter.times)
        order = last_times.argsort(kind="stable")
    max_rows = min(MAX_SAMPLE_ROWS, RESERVED_FRACTION * row_count)
    return np.isin(groups, order[sizes[order].cumsum() <= max_rows])


def _encode_targets(y: np.ndarray, class_count: int) -> np.ndarray:
    """Return standardized (rows, outputs) values, or indicators of the most frequent classes."""
    if y.ndim == 1:
        labels = np.argsort(-np.bincount(y), kind="stable") if class_count else None
        y = y[:, None] if labels is None else y[:, None] == labels[:MAX_SCORED_OUTPUTS]
    values = y[:, :MAX_SCORED_OUTPUTS].astype(np.float64)
    if not len(values):
        return values
    deviations = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(deviations > 0, deviations, 1)


def _rank_by_target(words: list[str], values: CodedValues, targets: np.ndarray) -> list[str]:
    """Move the `words` that are significantly related to a target to the front, the best first."""
    codes = {word: code for code, word in enumerate(words)}
    counts = np.zeros(len(words))
    sums = np.zeros((len(words), targets.shape[1]))
    for code, row_targets in zip(values.codes.tolist(), targets, strict=True):
        if code >= 0:
            mentioned = [codes[w] for w in codes.keys() & split_words(str(values.labels[code]))]
            counts[mentioned] += 1
            sums[mentioned] += row_targets
    variances = counts * (1 - counts / max(len(targets), 1))
    scores = (sums**2).max(axis=1, initial=0) / np.maximum(variances, MIN_WORD_SUBJECTS)
    order = np.argsort(np.where(scores >= MIN_CHI_SQUARED, -scores, 0), kind="stable")
    return [words[index] for index in order]


def set_words(data: Dataset, vocabularies: Mapping[str, list[str]]) -> Dataset:
    """Encode `data.texts` with these words by column name, and release the texts."""
    columns = {}
    blocks = {}
    for name, words in vocabularies.items():
        if words:
            column = replace(
                data.schema.columns[data.schema.column_indices[name]], levels=(*words,)
            )
            blocks[name] = encode_words(data.texts[name], column)
            columns[name] = replace(column, counts=tuple(blocks[name].sum(axis=1).tolist()))
    return _replace_columns(replace(data, texts={}), columns, blocks)


def group_repeated_texts(data: Dataset) -> list[np.ndarray]:
    """Return, for each text column that repeats a long text, a group code for each row."""
    groupings = []
    for values in data.texts.values():
        lengths = values.expand_to_rows([len(str(label)) for label in values.labels], 0)
        keys = np.where(lengths >= MIN_COPY_LENGTH, values.codes, -1 - np.arange(len(values)))
        distinct, groups = np.unique(keys, return_inverse=True)
        if len(distinct) < len(values):
            groupings.append(groups)
    return groupings


def remove_words(data: Dataset) -> Dataset:
    """Return `data` for a learner that does not use words."""
    columns = {c.name: clear_words(c) for c in data.schema.columns if c.has_words}
    return _replace_columns(data, columns, dict.fromkeys(columns, np.nan))


def clear_words(column: Column) -> Column:
    """Return a text column without its words, and any other column unchanged."""
    return replace(column, levels=(), counts=()) if column.kind is Kind.TEXT else column


def _replace_columns(
    data: Dataset, columns: Mapping[str, Column], blocks: Mapping[str, np.ndarray | float]
) -> Dataset:
    """Replace some columns, and their features by `blocks` of shape (features, rows)."""
    if not columns:
        return data
    old = data.schema
    schema: Schema = replace(old, columns=tuple(columns.get(c.name, c) for c in old.columns))
    X = np.empty((len(schema.features), len(data)))
    for index, name in enumerate(schema.names):
        old_values = data.X.T[slice(*old.feature_offsets[index : index + 2])]
        X[slice(*schema.feature_offsets[index : index + 2])] = blocks.get(name, old_values)
    X[schema.source_feature_count :] = data.X.T[old.source_feature_count :]
    return replace(data, schema=schema, X=X.T)
