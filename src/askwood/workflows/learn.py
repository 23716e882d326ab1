"""`learn` and its result."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from askwood.data.cross_validation import Mapper
from askwood.data.schema import Task
from askwood.io.options import ReadOptions
from askwood.model.file import MODEL_FILE, dump_model_bytes
from askwood.model.model import Model
from askwood.model.prediction.dask import reject_dask_input
from askwood.model_selection.config import SearchConfig
from askwood.model_selection.results import LearnResults
from askwood.utils.errors import AskwoodError, check_choice
from askwood.utils.files import PathLike
from askwood.utils.output_directory import write_outputs
from askwood.utils.validation import Integer
from askwood.workflows.loading import open_source
from askwood.workflows.pipeline import LearnPipeline

REPORT_FILE = "report.html"
QUIZ_FILE = "quiz.html"
PUBLIC_QUIZ_FILE = "public/index.html"  # alone in its directory, so that it is safe to upload
MODEL_VIEW_FILES = {"additive": ("terms.svg",), "scorecard": ("scorecard.html", "scorecard.csv")}


@dataclass(frozen=True, eq=False, repr=False)
class Learned:
    """The result of `learn`.

    Attributes
    ----------
    model : Model
        The selected model, fitted to all rows, with its held-out `evaluation`.
    tree : Model
        The best tree that is small enough to read.
    quiz_model : Model
        The model that the quiz page holds, with its own `evaluation`.
    verdict : str
        Whether the model beats guessing, and by how much, in plain sentences.
    scores : polars.DataFrame
        A row for each candidate: its score, 95% interval, loss and number of leaves.
    findings : object
        The internal record that the attributes and the report are derived from.

    Examples
    --------
    >>> import askwood
    >>> learned = askwood.learn("examples/signups.csv", "plan", model="tree")
    >>> learned.scores["model"].to_list()
    ['guess', 'tree']
    >>> learned.save("askwood-output")
    """

    findings: LearnResults

    @property
    def model(self) -> Model:
        """The selected model, fitted to all rows."""
        return self.findings.model

    @property
    def quiz_model(self) -> Model:
        """The model that the quiz page holds, with its own `evaluation`."""
        return self.findings.publication.model

    @property
    def tree(self) -> Model:
        """The best tree that is small enough to read."""
        return self.findings.readable

    @property
    def verdict(self) -> str:
        """Whether the model beats guessing, in plain sentences."""
        return self.findings.verdict

    @property
    def scores(self) -> pl.DataFrame:
        """A row for each model compared."""
        scores = self.summary()["scores"]
        return pl.DataFrame(scores, schema_overrides={"training_score": pl.Float64})

    def summary(self) -> dict[str, Any]:
        """Return the results as JSON values, with the keys that `askwood learn --json` prints."""
        results = self.findings
        evaluation = results.evaluation
        return {
            "target": self.model.target.name,
            "task": self.model.target.task.value,
            "rows": results.n_rows,
            "chosen": results.chosen,
            "metric": evaluation.metric,
            "score": evaluation.score,
            "interval": list(evaluation.interval),
            "baseline": evaluation.baseline,
            "beats_baseline": results.beats_baseline,
            "verdict": results.verdict,
            "ignored_columns": list(results.ignored_columns),
            "ignored_reasons": dict(results.ignored_columns),
            "warnings": list(results.warnings),
            "scores": [
                {
                    "model": candidate.name,
                    "score": candidate.score,
                    "low": candidate.interval[0],
                    "high": candidate.interval[1],
                    "loss": candidate.loss,
                    "leaves": candidate.n_leaves,
                    "training_score": candidate.training_score,
                }
                for candidate in results.scores
            ],
            "quiz": results.publication.to_dict(),
            "importances": {entry.column: entry.rise for entry in results.importances},
        }

    def save(self, directory: PathLike) -> None:
        """Write model.askwood, report.html, quiz.html and a copy of that as public/index.html.

        An additive model also gets terms.svg, and a scorecard gets scorecard.html and .csv.
        If one write fails, no file is replaced. Only the quiz is safe to publish.

        Parameters
        ----------
        directory : str or path-like
            The output directory, which is created if necessary.
        """
        from askwood.visualization.quiz.page import to_quiz
        from askwood.visualization.report import to_report

        quiz = to_quiz(self.model).encode()
        write_outputs(
            directory,
            {
                MODEL_FILE: dump_model_bytes(self.model),
                REPORT_FILE: to_report(self.findings).encode(),
                QUIZ_FILE: quiz,
                PUBLIC_QUIZ_FILE: quiz,
                **_dump_model_views(self.model),
            },
        )

    def __repr__(self) -> str:
        return self.verdict


def _dump_model_views(model: Model) -> dict[str, bytes]:
    """Return the contents of `MODEL_VIEW_FILES` for `model`, by file name."""
    names = MODEL_VIEW_FILES.get(model.learner, ())
    if model.learner == "scorecard":
        from askwood.workflows.scorecard import dump_scorecard

        return {name: dump_scorecard(model, Path(name).suffix) for name in names}
    from askwood.visualization.diagrams.drawing import draw

    return {name: draw(model).svg.encode() for name in names}


def learn(
    data: Any,
    target: str,
    *,
    model: str = "auto",
    effort: str = "normal",
    task: str | None = None,
    ignore: Iterable[str] = (),
    use: Iterable[str] = (),
    max_depth: int | None = None,
    min_leaf: int | None = None,
    min_node: int | None = None,
    trees: int | None = None,
    metric: str | None = None,
    positive: Any = None,
    threshold: float | None = None,
    group: str | None = None,
    time: str | None = None,
    independent_rows: bool = False,
    test: Any = None,
    time_budget: float | None = None,
    exact_quiz: bool = False,
    random_state: int = 0,
    n_jobs: int | None = None,
    mapper: Mapper | None = None,
    **reading: Any,
) -> Learned:
    """Compare models of one column by nested cross-validation, and fit the selected one.

    Repeated subjects, duplicate rows and drift over time are detected, and determine the splits,
    unless `group`, `time` or `independent_rows` is passed.

    Parameters
    ----------
    data : str, path-like or data frame
        The table: a file, a directory or glob of Parquet files, or a data frame.
    target : str
        The name of the column to predict.
    model : str, default='auto'
        'tree', 'optimal', 'forest', 'boost', 'oblivious', 'additive' or 'scorecard'. 'auto'
        compares all kinds, and selects the smallest whose loss is within 1% of the best. A
        scorecard or an additive model counts as smaller than a large tree or an ensemble.
    effort : {'normal', 'high'}, default='normal'
        'high' validates on more folds and, from 300 rows, lets the blend derive arithmetic pairs
        and category crosses. It takes many times longer.
    task : {'classes', 'number'}, optional
        Classification or regression. By default it is inferred from the target's values.
    ignore : str or iterable of str, default=()
        Columns to exclude.
    use : str or iterable of str, default=()
        Columns to include even if they look like identifiers, free text or copies of the target.
    max_depth : int, optional
        The maximum depth of a tree. By default it is tuned.
    min_leaf : int, optional
        The minimum number of rows in a leaf. By default it is at least 5.
    min_node : int, optional
        The minimum number of rows in a node that is split.
    trees : int, optional
        The number of trees in a forest, or of boosting rounds. By default it suits the table.
    metric : str, optional
        'accuracy' (the default), 'balanced_accuracy', 'auc' or 'log_loss' for classification;
        'rmse' (the default) or 'mae' for regression.
    positive : label, optional
        The class of interest, if there are two.
    threshold : float, optional
        The positive class is predicted when its probability exceeds this. The default is 0.5.
    group : str, optional
        A column whose equal values stay on one side of every split.
    time : str, optional
        A column of dates or numbers. The test rows of every split are later than its training rows.
    independent_rows : bool, default=False
        Split at random, even if subjects repeat or the target drifts.
    test : str, path-like or data frame, optional
        A separate table on which the selected model is scored.
    time_budget : float, optional
        The approximate time limit in seconds. Candidates and splits are dropped to meet it.
    exact_quiz : bool, default=False
        Put the fitted model in the quiz unchanged. This is only safe for data not about people.
    random_state : int, default=0
        The seed of the splits and of all other random draws.
    n_jobs : int, optional
        The number of threads. The default uses the available cores.
    mapper : callable, optional
        Runs the fits, with the signature of `map`: an executor's `map`, or a `DaskMapper`.
    **reading : dict
        The options of `read_table`, such as `sheet`, `decimal` or `wordings`.

    Returns
    -------
    Learned
        The selected `model`, a readable `tree`, the `quiz_model`, the `scores` of all candidates
        and the `verdict`. Its `summary()` returns JSON values, and its `save(directory)` writes
        the model, the report and the quiz.

    Examples
    --------
    >>> import askwood
    >>> learned = askwood.learn("examples/signups.csv", "plan", model="tree", max_depth=2)
    >>> learned.model.depth <= 2
    True
    >>> learned.summary()["chosen"]
    'tree'
    """
    _check_column_names(target, group=group, time=time)
    Integer().check("random_state", random_state)
    if task is not None:
        check_choice("task", task, (Task.CLASSIFICATION.value, Task.REGRESSION.value))
    reject_dask_input(data, "learn", "Save it with .to_parquet(), and pass the directory.")
    config = SearchConfig(
        model=model,
        effort=effort,
        max_depth=max_depth,
        min_leaf=min_leaf,
        min_node=min_node,
        trees=trees,
        metric=metric,
        threshold=0.5 if threshold is None else threshold,
        time_budget=time_budget,
        seed=int(random_state) % 2**63,
        n_jobs=n_jobs,
    )
    pipeline = LearnPipeline(
        target=target,
        task=task,
        ignore=(ignore,) if isinstance(ignore, str) else tuple(ignore),
        use=(use,) if isinstance(use, str) else tuple(use),
        positive=positive,
        threshold=threshold,
        group=group,
        time=time,
        independent_rows=independent_rows,
        test=open_source(test).read(),
        options=ReadOptions.from_keywords(learn, reading),
        exact_quiz=exact_quiz,
        config=config,
        mapper=mapper,
    )
    return Learned(pipeline.run(open_source(data)))


def _check_column_names(target: Any, **others: Any) -> None:
    for parameter, name in {"target": target, **others}.items():
        if np.ndim(name) or (parameter == "target" and name is None):
            provided = "None" if name is None else "its values"
            raise AskwoodError(
                f"`{parameter}` is the name of a column in the table, not {provided}."
            )
