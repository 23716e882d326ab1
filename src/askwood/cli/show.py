"""`askwood show`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from askwood.cli.options import add_read_options
from askwood.cli.outputs import check_not_input
from askwood.io.options import ReadOptions
from askwood.utils.errors import AskwoodError

if TYPE_CHECKING:
    import polars as pl

    from askwood.model.model import Model


@add_read_options
def show(
    model: Annotated[Path, typer.Argument(help="A model file.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .svg, .png or .txt file to write.")
    ] = None,
    max_depth: Annotated[
        int | None, typer.Option(min=0, help="Fold the tree below this many questions.")
    ] = None,
    tree: Annotated[
        list[int] | None, typer.Option(help="A tree to show, counted from 0. Can be repeated.")
    ] = None,
    term: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An additive model's term to draw. Can be repeated."),
    ] = None,
    style: Annotated[
        Literal["plain", "detailed"] | None, typer.Option(help="A flow chart, or one with figures.")
    ] = None,
    direction: Annotated[
        Literal["down", "right"] | None, typer.Option(help="The way the picture grows.")
    ] = None,
    title: Annotated[str | None, typer.Option(help="The picture's heading.")] = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A table whose distribution value node shows."),
    ] = None,
    row: Annotated[
        int | None, typer.Option(min=1, help="Highlight this row of --data, counted from 1.")
    ] = None,
    *,
    options: ReadOptions,
) -> None:
    """Print a model as text, or draw it as a picture."""
    from askwood.model.file import load

    suffix = output.suffix.lower() if output else ".txt"
    if suffix not in (".svg", ".png", ".txt"):
        raise AskwoodError(f"Cannot write {output}. End the name in .svg, .png or .txt.")
    check_not_input(output, model, data)
    if suffix == ".txt":
        if any(value is not None for value in (term or None, style, direction, title, data, row)):
            raise AskwoodError(
                "--term, --style, --direction, --title, --data and --row are for pictures. "
                "Add -o tree.svg."
            )
        from askwood.utils.files import write_text
        from askwood.visualization.text import to_text

        loaded = load(model)
        texts = [to_text(loaded, tree=index, max_depth=max_depth) for index in tree or ()]
        text = "\n\n".join(texts) or to_text(loaded, max_depth=max_depth)
        return write_text(output, text + "\n") if output else print(text)

    from askwood.visualization.diagrams.drawing import draw

    loaded = load(model)
    shows_distributions = not row or style == "detailed"
    table = None if data is None else _read_rows(data, loaded, shows_distributions, options)
    if row and (table is None or row > len(table)):
        raise AskwoodError(f"--row {row} needs a --data table with at least that many rows.")
    draw(
        loaded,
        output,
        style=style or "plain",
        max_depth=max_depth,
        trees=tree or None,
        terms=term or None,
        row=table[row - 1] if row and table is not None else None,
        data=table if shows_distributions else None,
        direction=direction or "auto",
        title=title,
    )


def _read_rows(data: str, model: Model, with_target: bool, options: ReadOptions) -> pl.DataFrame:
    from dataclasses import replace

    from askwood.io.by_schema import read_for_schema
    from askwood.model.model import check_single_output
    from askwood.visualization.diagrams.distributions import make_target_column

    schema = model.schema
    column_indices = model.used_columns
    if with_target:
        check_single_output(model, "Drawing the distributions of `data`")
    if with_target and not model.has_label_leaves:
        column_indices |= {len(schema.columns)}
        schema = replace(schema, columns=(*schema.columns, make_target_column(model.target)))
    return read_for_schema(data, schema, column_indices, options=options)[0]
