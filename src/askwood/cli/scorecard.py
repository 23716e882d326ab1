"""`askwood scorecard`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from askwood.cli.options import add_read_options
from askwood.cli.outputs import check_not_input
from askwood.io.options import ReadOptions


def _scale_option(text: str) -> Any:
    return typer.Option(metavar="N", help=text, rich_help_panel="The scale of the points")


@add_read_options
def scorecard(
    model: Annotated[Path, typer.Argument(help="The file of an additive model or a scorecard.")],
    *,
    output: Annotated[
        list[Path] | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .html, .csv, .txt or .askwood file to write. Can be repeated.",
        ),
    ] = None,
    data: Annotated[
        str | None, typer.Option(metavar="FILE", help="The training table, to cross-validate on.")
    ] = None,
    test: Annotated[
        str | None, typer.Option(metavar="FILE", help="Held-out rows, to measure the cost on.")
    ] = None,
    max_columns: Annotated[int, typer.Option(metavar="N", help="The most questions.")] = 10,
    max_lines: Annotated[int, typer.Option(metavar="N", help="The most lines in all.")] = 30,
    style: Annotated[
        Literal["quiz", "credit"], typer.Option(help="Small points from 0, or a scale of odds.")
    ] = "quiz",
    positive: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The class that more points favor.")
    ] = None,
    max_points: Annotated[int, _scale_option("Quiz style: the most points of a line.")] = 10,
    base_score: Annotated[int, _scale_option("Credit style: the total at --base-odds.")] = 600,
    base_odds: Annotated[float, _scale_option("Credit style: the odds at --base-score.")] = 50.0,
    points_to_double: Annotated[
        int, _scale_option("Credit style: the points that double the odds.")
    ] = 20,
    options: ReadOptions,
) -> None:
    """Shorten an additive model to a table of points, and print it or write it."""
    from askwood.model.file import load
    from askwood.utils.files import write_files_atomically
    from askwood.workflows.scorecard import check_scorecard_path, dump_scorecard, to_scorecard

    for path in output or ():
        check_scorecard_path(path)
        check_not_input(path, model, data, test)
    card = to_scorecard(
        load(model),
        data=data,
        test=test,
        max_columns=max_columns,
        max_lines=max_lines,
        style=style,
        max_points=max_points,
        base_score=base_score,
        base_odds=base_odds,
        points_to_double=points_to_double,
        positive=positive,
        **vars(options),
    )
    if output:
        write_files_atomically({path: dump_scorecard(card, path.suffix.lower()) for path in output})
    else:
        print(card)
