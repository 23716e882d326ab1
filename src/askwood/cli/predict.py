"""`askwood predict`."""

from pathlib import Path
from typing import Annotated

import typer

from askwood.cli.options import DataOrDirectory, Scheduler, add_read_options
from askwood.cli.outputs import check_not_input, check_suffix
from askwood.io.options import ReadOptions
from askwood.utils.errors import AskwoodError


@add_read_options
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A .askwood file.")],
    data: DataOrDirectory,
    *,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the CSV to this file."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy a column to the output. May be repeated."),
    ] = None,
    missing: Annotated[
        str | None,
        typer.Option(metavar="learned|blend", help="Whether a blank takes one side or both."),
    ] = None,
    coverage: Annotated[
        float | None,
        typer.Option(
            metavar="FRACTION", help="How often a number is in its interval. The default is 0.9."
        ),
    ] = None,
    no_interval: Annotated[
        bool, typer.Option("--no-interval", help="Omit prediction_low and prediction_high.")
    ] = False,
    scheduler: Scheduler = None,
    options: ReadOptions,
) -> None:
    """Predict each row of a table, as CSV with class probabilities or a number's interval."""
    from askwood.distributed.connection import connect_to_scheduler
    from askwood.io.parquet_dataset import find_parquet_dataset
    from askwood.io.write import write_csv
    from askwood.model.file import load
    from askwood.workflows.batch_prediction import predict_batches

    if no_interval and coverage is not None:
        raise AskwoodError("Pass either --coverage or --no-interval, not both.")
    dataset = find_parquet_dataset(data)
    check_not_input(output, model, *(dataset.files if dataset else [data]))
    check_suffix(output, ".csv")
    loaded = load(model)
    with connect_to_scheduler(scheduler) as mapper:
        batches = predict_batches(
            loaded,
            data,
            keep or (),
            missing,
            options,
            mapper,
            interval=not no_interval,
            coverage=coverage,
        )
        write_csv(batches, output)
