"""The `identify` command."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from askwood.cli.flags import render_flags
from askwood.cli.options import Data, Ignore, Use, add_read_options
from askwood.cli.outputs import check_writable
from askwood.io.options import ReadOptions
from askwood.utils.errors import AskwoodError
from askwood.utils.output_directory import IDENTIFY_OUTPUTS, check_replaceable


@add_read_options
def identify(
    data: Data,
    name: Annotated[str, Option(metavar="COLUMN", help="The column of item names.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The output directory.")
    ] = Path("askwood-game"),
    optimal: Annotated[bool, Option("--optimal", help="Search for the best tree.")] = False,
    objective: Annotated[
        Literal["average", "worst"], Option(help="The number of questions to minimize.")
    ] = "average",
    time_limit: Annotated[float, Option(help="The maximum search time, in seconds.")] = 10.0,
    frequency: Annotated[
        str | None, Option(metavar="COLUMN", help="How often each item is the one thought of.")
    ] = None,
    cost: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=COST", help="What a question about a trait costs, if not 1."),
    ] = None,
    numbers: Annotated[
        Literal["last", "always", "never"], Option(help="When to ask about numbers.")
    ] = "last",
    blanks: Annotated[
        Literal["unknown", "none"], Option(help="What an empty cell means.")
    ] = "unknown",
    ties: Annotated[
        Literal["first", "last", "random"],
        Option(help="Which of equally good traits to ask, in order of name."),
    ] = "first",
    seed: Annotated[int, Option(help="The seed for random ties.")] = 0,
    ignore: Ignore = None,
    use: Use = None,
    noun: Annotated[str | None, Option(help="What to call the items, in the plural.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the results as JSON.")] = False,
    *,
    options: ReadOptions,
) -> None:
    """Build twenty questions: the tree that tells a table's items apart."""
    from askwood.visualization.game.summary import (
        OPTIMAL_OPTION,
        format_game_summary,
        summarize_game,
    )
    from askwood.workflows import identify as workflow

    check_writable(output)
    check_replaceable(output, IDENTIFY_OUTPUTS)
    game = workflow.identify(
        data,
        name,
        optimal=optimal,
        objective=objective,
        time_limit=time_limit,
        frequency=frequency,
        costs=dict(map(_parse_cost, cost or ())),
        numbers=numbers,
        blanks=blanks,
        ties=ties,
        random_state=seed,
        ignore=ignore or (),
        use=use or (),
        noun=noun,
        **vars(options),
    )
    if as_json:
        results = json.dumps(summarize_game(game), indent=2)
    else:
        results = format_game_summary(game, render_flags(OPTIMAL_OPTION))
    paths = game.save(output)
    print(results, flush=True)
    print(f"\nWrote {', '.join(map(str, paths))}", file=sys.stderr)
    print(f"Play it: askwood play {shlex.quote(str(paths[0]))}", file=sys.stderr)


def _parse_cost(text: str) -> tuple[str, float]:
    column, _, cost = text.rpartition("=")
    try:
        return column, float(cost if column else "")
    except ValueError:
        raise AskwoodError(f"Give a cost as COLUMN=NUMBER, such as legs=2, not {text!r}.") from None
