"""`askwood learn`."""

import json
import sys
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

from askwood.cli.flags import render_flags
from askwood.cli.options import DataOrDirectory, Ignore, Scheduler, Use, add_read_options
from askwood.cli.outputs import check_writable
from askwood.io.options import ReadOptions

TEXT_WIDTH = 80


def _size_option(text: str) -> Any:
    return typer.Option(metavar="N", help=text, rich_help_panel="Sizes, used as given")


def _evaluation_option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Judging the models")


@add_read_options
def learn(
    data: DataOrDirectory,
    *,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")
    ] = Path("askwood-output"),
    model: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="auto, tree, optimal, forest, boost, oblivious, additive or scorecard.",
        ),
    ] = "auto",
    effort: Annotated[
        str, typer.Option(metavar="normal|high", help="High also searches derived features.")
    ] = "normal",
    task: Annotated[
        str | None,
        typer.Option(metavar="classes|number", help="What the target holds, if not as it looks."),
    ] = None,
    ignore: Ignore = None,
    use: Use = None,
    exact_quiz: Annotated[
        bool,
        typer.Option(
            "--exact-quiz", help="Put the fitted model in the quiz. Only for data not about people."
        ),
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    max_depth: Annotated[int | None, _size_option("The most questions in a row.")] = None,
    min_leaf: Annotated[
        int | None, _size_option("The fewest rows in a leaf. Usually 5 or more.")
    ] = None,
    min_node: Annotated[int | None, _size_option("The fewest rows worth a question.")] = None,
    trees: Annotated[int | None, _size_option("Trees in a forest, or rounds of boosting.")] = None,
    metric: Annotated[
        str | None,
        _evaluation_option("NAME", "accuracy, balanced_accuracy, auc, log_loss, rmse or mae."),
    ] = None,
    positive: Annotated[
        str | None, _evaluation_option("LABEL", "The class of interest, of two.")
    ] = None,
    threshold: Annotated[
        float | None, _evaluation_option("P", "Predict the positive class above this probability.")
    ] = None,
    group: Annotated[
        str | None, _evaluation_option("COLUMN", "Keep each group's rows together.")
    ] = None,
    time: Annotated[str | None, _evaluation_option("COLUMN", "Test only on later rows.")] = None,
    independent_rows: Annotated[
        bool,
        typer.Option(
            "--independent-rows",
            help="Split at random, even if subjects repeat or the target drifts.",
            rich_help_panel="Judging the models",
        ),
    ] = False,
    test: Annotated[
        str | None, _evaluation_option("FILE", "Score the chosen model on this table.")
    ] = None,
    time_budget: Annotated[
        float | None,
        _evaluation_option("SECONDS", "Try fewer models and splits to end about then."),
    ] = None,
    seed: Annotated[
        int, _evaluation_option("N", "Decides the splits and all other random draws.")
    ] = 0,
    scheduler: Scheduler = None,
    options: ReadOptions,
) -> None:
    """Compare models of one column, and write the best with a report and a quiz."""
    from askwood.distributed.connection import connect_to_scheduler
    from askwood.model.file import MODEL_FILE
    from askwood.utils.output_directory import LEARN_OUTPUTS, check_replaceable
    from askwood.visualization.results_text import format_findings
    from askwood.workflows import learn as workflow
    from askwood.workflows.streaming import save_unfinished_on_failure

    check_writable(output)
    check_replaceable(output, (*LEARN_OUTPUTS, workflow.PUBLIC_QUIZ_FILE))
    with connect_to_scheduler(scheduler) as mapper, save_unfinished_on_failure(output):
        learned = workflow.learn(
            data,
            target,
            model=model,
            effort=effort,
            task=task,
            ignore=ignore or (),
            use=use or (),
            max_depth=max_depth,
            min_leaf=min_leaf,
            min_node=min_node,
            trees=trees,
            metric=metric,
            positive=positive,
            threshold=threshold,
            group=group,
            time=time,
            independent_rows=independent_rows,
            test=test,
            time_budget=time_budget,
            exact_quiz=exact_quiz,
            random_state=seed,
            mapper=mapper,
            **vars(options),
        )
    learned = workflow.Learned(learned.findings.map_messages(render_flags))
    learned.save(output)
    if as_json:
        print(json.dumps(learned.summary(), indent=2))
    else:
        print(format_findings(learned.findings), end="\n\n")
        print(textwrap.fill(learned.findings.publication.summary, TEXT_WIDTH))
    views = workflow.MODEL_VIEW_FILES.get(learned.model.learner, ())
    files = (workflow.REPORT_FILE, workflow.QUIZ_FILE, MODEL_FILE, *views)
    print("Wrote", ", ".join(str(output / name) for name in files), file=sys.stderr)
    print(
        f"Publish only {(output / workflow.PUBLIC_QUIZ_FILE).parent} or {workflow.QUIZ_FILE}. "
        f"{', '.join((workflow.REPORT_FILE, *views))} and {MODEL_FILE} are private.",
        file=sys.stderr,
    )
