"""The steps of `learn`: load, validate, split, fit, evaluate, report."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from askwood.data.calendar import add_calendar_parts
from askwood.data.cross_validation import Mapper
from askwood.data.dataset import Dataset
from askwood.data.derived import convert_dataset
from askwood.data.schema import Task
from askwood.data.splitting import Split, Splitter
from askwood.data.words import add_words
from askwood.distributed.mapper import get_backend
from askwood.io.options import ReadOptions
from askwood.io.read import Table, load_table
from askwood.io.source import DataSource, PartitionedTable
from askwood.jit.workers import compile_ahead
from askwood.model.metrics import get_metric
from askwood.model.model import Model
from askwood.model.words import drop_unused_words, move_to_columns
from askwood.model_selection.candidates import BOOSTERS
from askwood.model_selection.comparison import compare_candidates, compare_on_test_set
from askwood.model_selection.config import DEFAULT_MIN_LEAF, SearchConfig
from askwood.model_selection.conformal import attach_calibration, compute_typical_intervals
from askwood.model_selection.publication import FoldModel, attach_publication, publish_model
from askwood.model_selection.results import LearnResults
from askwood.model_selection.verdict import DEFAULT_POPULATION, describe_test_rows
from askwood.model_selection.warmup import list_warmup_jobs
from askwood.utils.errors import emit_warning
from askwood.workflows.class_order import order_classes
from askwood.workflows.holdout import make_holdout_rule, probe_sparse_groups
from askwood.workflows.loading import draw_sample, load_sample
from askwood.workflows.streaming import (
    PartitionReader,
    StreamedTraining,
    check_streamable,
    read_label_map,
)
from askwood.workflows.target_checks import (
    check_learnable,
    format_missing_target_warning,
    read_test_table,
    warn_about_target,
)
from askwood.workflows.validation import ValidationPlan, plan_validation


class _FitResult(NamedTuple):
    plan: ValidationPlan
    results: LearnResults
    data: Dataset  # the rows in memory: all of them, or the training sample and the test set
    subjects: np.ndarray | None  # for each row of `data`
    source_row_count: int  # including the rows whose target is missing


@dataclass(frozen=True, kw_only=True, eq=False)
class LearnPipeline:
    """The steps of `learn`. Only the candidates, and how they are held out, depend on size."""

    target: str
    task: str | None
    ignore: tuple[str, ...]
    use: tuple[str, ...]
    positive: Any
    threshold: float | None
    group: str | None
    time: str | None
    independent_rows: bool
    test: Any
    options: ReadOptions
    exact_quiz: bool
    config: SearchConfig
    mapper: Mapper | None

    def run(self, source: DataSource) -> LearnResults:
        if (partitioned := source.streamed) is None:
            return self.report(self.fit_in_memory(source))
        return self.report(self.fit_streamed(partitioned))

    def load(self, content: Any) -> Table:
        return load_table(
            content, self.options, target=self.target, ignore=self.ignore, use=self.use
        )

    def encode(self, table: Table) -> Dataset:
        data = table.to_dataset(Task(self.task) if self.task else None)
        check_learnable(data, self.task)
        get_metric(data.target, self.config.metric)
        return order_classes(data, table, self.positive, self.threshold)

    def validate(self, table: Table, encoded: Dataset | None = None) -> ValidationPlan:
        return plan_validation(
            table,
            self.encode(table) if encoded is None else encoded,
            group=self.group,
            time=self.time,
            independent_rows=self.independent_rows,
            metric=self.config.metric,
        )

    def get_population(self, plan: ValidationPlan) -> str:
        return plan.population if self.test is None else DEFAULT_POPULATION

    def fit_in_memory(self, source: DataSource) -> _FitResult:
        """Compare all candidates by nested cross-validation."""
        table = self.load(source.read())
        if self.config.model in ("auto", *BOOSTERS):
            table = table.include_text_columns()
        data = self.encode(table)
        with compile_ahead(lambda: list_warmup_jobs(data, self.config), self.config.n_jobs):
            plan = self.validate(table, data)
            data = replace(plan.data, splitter=Splitter(plan.groups, plan.times, self.config.seed))
            data = add_words(add_calendar_parts(data), plan.subjects)
            test = None
            if self.test is not None:
                test = read_test_table(self.test, data, len(data), self.options)
            results = compare_candidates(
                data, self.config, test, self.mapper, self.get_population(plan)
            )
        return _FitResult(plan, results, data, plan.subjects, len(plan.table.frame))

    def fit_streamed(self, partitioned: PartitionedTable) -> _FitResult:
        """Validate a sample, boost all training rows, and compare on one test set."""
        config = self.config
        check_streamable(partitioned, config)
        backend = get_backend(self.mapper, config.n_jobs)
        sample = draw_sample(
            backend, partitioned, config.seed, reserves_test_rows=self.test is None
        )
        plan = self.validate(load_sample(sample, partitioned, self.load))
        if plan.groups is None and plan.times is None and not self.independent_rows:
            plan = probe_sparse_groups(backend, partitioned, sample, plan, self.load, self.validate)
        rule = make_holdout_rule(plan, sample, self.options, config.seed, config.trees is None)
        target = plan.data.target
        label_map = read_label_map(backend, partitioned, sample, target.name, self.load)
        training = StreamedTraining(
            backend,
            partitioned,
            sample,
            rule,
            PartitionReader(plan.data.schema, target, label_map, self.options),
            config,
            lambda data: order_classes(data, plan.table, self.positive, self.threshold),
        )
        train = training.get_train_sample()
        if self.test is None:
            test = training.get_test_set()
            test_description = describe_test_rows(train.splitter)
        else:
            test = read_test_table(self.test, train, training.row_count, self.options)
            test_description = "of the separate test file"
        method = (
            f"The booster learned from {training.train_row_count:,} rows, and the small tree from "
            f"{len(train):,} of them. All were tested on {len(test):,} rows {test_description}, "
            "which played no part in fitting or tuning."
        )
        booster = training.fit_booster()
        results = compare_on_test_set(
            booster, train, test, config, method, self.get_population(plan)
        )
        results = replace(results, n_rows=training.row_count, class_sizes=training.class_sizes)
        if missing_count := partitioned.shape[0] - training.row_count:
            emit_warning(format_missing_target_warning(target, missing_count))
        data, split = _concatenate_datasets(train, test)
        results = replace(results, fold_models=((split, results.model),))
        return _FitResult(plan, results, data, data.splitter.groups, partitioned.shape[0])

    def report(self, fit_result: _FitResult) -> LearnResults:
        """Add the warnings, the table's wordings and the publishable model to the results."""
        plan, results, data, subjects, source_row_count = fit_result
        warnings = [*plan.warnings, *warn_about_target(data, results.class_sizes)]
        if missing_count := source_row_count - results.n_rows:
            warnings.append(format_missing_target_warning(data.target, missing_count))
        if results.n_rows < 2 * DEFAULT_MIN_LEAF and self.config.min_leaf is None:
            emit_warning(
                f"No split can leave {DEFAULT_MIN_LEAF} of {results.n_rows} rows on each side. "
                "To allow smaller leaves, pass `min_leaf=1`."
            )
        model = replace(route_missing_as_unchecked(results.model), texts=plan.table.texts)
        if data.schema.has_words:
            model = move_to_columns(model, data.schema.columns)
        folds = [FoldModel(*split, fold_model) for split, fold_model in results.fold_models]
        publication = publish_model(
            model,
            data,
            folds=folds,
            groups=subjects,
            times=data.splitter.times,
            beats_baseline=results.beats_baseline,
            exact=self.exact_quiz,
            seed=self.config.seed,
            n_jobs=self.config.n_jobs,
        )
        model = attach_publication(model, publication)
        model = attach_calibration(model, data, folds, self.config.n_jobs)
        return replace(
            results,
            model=drop_unused_words(model),
            typical_intervals=compute_typical_intervals(model, convert_dataset(data, model.schema)),
            publication=publication,
            readable=drop_unused_words(route_missing_as_unchecked(results.readable)),
            verdict=" ".join([results.verdict, *plan.verdict_notes]),
            ignored_columns=plan.table.excluded_columns,
            warnings=tuple(warnings),
            fold_models=(),
        )


def _concatenate_datasets(train: Dataset, test: Dataset) -> tuple[Dataset, Split]:
    """Join two sets that share no group, and return the split that separates them again."""
    groups = train.splitter.groups
    if groups is not None:
        test_groups = np.arange(len(test)) if test.splitter.groups is None else test.splitter.groups
        groups = np.append(groups, groups.max() + 1 + test_groups)
    data = replace(
        train,
        X=np.concatenate([train.X, test.X]),
        y=np.concatenate([train.y, test.y]),
        splitter=Splitter(groups, seed=train.splitter.seed),
    )
    return data, Split(np.arange(len(train)), np.arange(len(train), len(data)))


def route_missing_as_unchecked(model: Model) -> Model:
    """A file's empty checkbox is read as "no", so a NULL from a database must behave alike."""
    columns = [feature.column for feature in model.schema.features]
    checkboxes = [
        index
        for index, column in enumerate(columns)
        if column.checked_text and not column.missing_count
    ]
    missing_go_left = model.trees.missing_go_left | np.isin(model.trees.feature, checkboxes)
    return replace(model, trees=model.trees._replace(missing_go_left=missing_go_left))
