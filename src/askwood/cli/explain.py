"""`askwood explain`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from askwood.cli.options import add_read_options
from askwood.io.options import ReadOptions
from askwood.utils.errors import AskwoodError

if TYPE_CHECKING:
    from askwood.model.model import Model


@add_read_options
def explain(
    model: Annotated[Path, typer.Argument(help="A model file.")],
    data: Annotated[
        str | None, typer.Argument(help="Rows to give reasons for, or - for standard input.")
    ] = None,
    top: Annotated[
        int | None, typer.Option(min=1, help="How many columns: 3 for each row, or 15 overall.")
    ] = None,
    keep: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A column of DATA that names its rows.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Give only the reasons that favour CLASS.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--select-output", metavar="NAME", help="Explain one of several outputs."),
    ] = None,
    shuffle: Annotated[
        bool, typer.Option("--shuffle", help="Rank columns by shuffling them in held-out DATA.")
    ] = False,
    rules: Annotated[bool, typer.Option("--rules", help="List every leaf as a rule.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    options: ReadOptions,
) -> None:
    """Say which columns matter to a model or, given data, why each row gets its prediction."""
    from askwood.model.file import load

    if data is None and (shuffle or keep):
        raise AskwoodError(f"--{'shuffle' if shuffle else 'keep'} needs DATA after the model.")
    if label is not None and (data is None or shuffle):
        raise AskwoodError("--label selects each row's reasons. Give DATA, without --shuffle.")
    if data is not None and rules:
        raise AskwoodError("--rules describes the model alone. Leave out DATA.")
    loaded = load(model)
    if output is not None:
        loaded = loaded.select_output(output)
    elif data is not None and (names := loaded.target.output_names):
        raise AskwoodError(
            f"This model has {len(names)} outputs, and DATA is explained for one of them. "
            f"Add --select-output with its name, such as {names[0]!r}."
        )
    if rules:
        print(_render_rules(loaded, as_json))
    elif data is None or shuffle:
        print(_render_overview(loaded, data, options, top, as_json))
    else:
        print(_render_reasons(loaded, data, options, top or 3, keep, label, as_json))


def _render_rules(model: Model, as_json: bool) -> str:
    from askwood.inspection.rules import rules
    from askwood.visualization.explanation import format_rules

    return json.dumps(list(map(asdict, rules(model)))) if as_json else format_rules(model)


def _render_overview(
    model: Model, data: str | None, options: ReadOptions, top: int | None, as_json: bool
) -> str:
    from askwood.inspection.importance import (
        compute_permutation_losses,
        importances,
        pool_permutation_importances,
    )
    from askwood.io.by_schema import read_labelled_rows
    from askwood.visualization.explanation import format_overview

    if data is None:
        result = importances(model)
    else:
        held_out = read_labelled_rows(data, model.schema, model.target, options)
        result = pool_permutation_importances([compute_permutation_losses(model, held_out)])
    return result[:top].write_json() if as_json else format_overview(model, result, top or 15)


def _render_reasons(
    model: Model,
    data: str,
    options: ReadOptions,
    top: int,
    keep: str | None,
    label: str | None,
    as_json: bool,
) -> str:
    from askwood.inspection.reasons import reasons
    from askwood.io.by_schema import read_for_schema
    from askwood.visualization.explanation import format_reasons

    frame, kept_columns = read_for_schema(
        data, model.schema, model.used_columns, filter(None, [keep]), options
    )
    result = reasons(model, frame, top=top, label=label)
    names = kept_columns.to_series() if keep else None
    if not as_json:
        return format_reasons(model, result, names, label)
    if names is not None:
        result = result.insert_column(1, names.gather(result["row"]).alias("name"))
    return result.write_json()
