"""`askwood quiz`."""

from pathlib import Path
from typing import Annotated

import typer

from askwood.cli.options import add_read_options
from askwood.cli.outputs import check_not_input, check_suffix
from askwood.io.options import ReadOptions
from askwood.utils.errors import AskwoodError


@add_read_options
def quiz(
    model: Annotated[Path, typer.Argument(help="A model file.")],
    *,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The training table, for a model not made by learn."),
    ] = None,
    exact: Annotated[
        bool,
        typer.Option("--exact", help="Publish the model unchanged, if it is not about people."),
    ] = False,
    wordings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML file of your own words.")
    ] = None,
    template: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a new wordings file to edit.")
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(help="For a number: stop once no answer can move it by more than this."),
    ] = None,
    rare_answers: Annotated[
        bool,
        typer.Option("--rare-answers", help="Also list answers that fewer than five people gave."),
    ] = False,
    options: ReadOptions,
) -> None:
    """Write a model as a quiz: one web page that works offline."""
    from askwood.model.file import load
    from askwood.model_selection.publication import find_publication, is_single_tree
    from askwood.utils.files import check_file_absent, write_files_atomically
    from askwood.visualization.quiz.author import apply_wordings_file, format_quiz_wordings
    from askwood.visualization.quiz.page import check_quiz_options, to_quiz
    from askwood.visualization.quiz.privacy import select_quiz_model

    if not (output or template):
        raise AskwoodError("Say what to write: -o quiz.html, or --template wordings.toml.")
    if template:
        check_file_absent(template)
    if data and exact:
        raise AskwoodError("Give either --data or --exact, not both.")
    check_not_input(output, model, wordings, template, data)
    check_suffix(output, ".html")
    loaded = apply_wordings_file(load(model), wordings) if wordings else load(model)
    check_quiz_options(loaded, tolerance)
    # A template alone can also be written for a model that is not publishable.
    if output or data or exact or find_publication(loaded) or is_single_tree(loaded):
        loaded = select_quiz_model(loaded, data, exact, rare_answers, options)
    texts = {template: format_quiz_wordings(loaded)} if template else {}
    if output:
        texts[output] = to_quiz(loaded, exact=True, tolerance=tolerance, rare_answers=rare_answers)
    write_files_atomically({path: text.encode() for path, text in texts.items()})
