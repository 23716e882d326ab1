"""A game's results as text, for the terminal and the report."""

from collections.abc import Sequence
from typing import Any

from askwood.learners.identification.analysis import SolvedGame
from askwood.learners.identification.items import format_alternatives
from askwood.utils.formatting import format_count
from askwood.visualization.text import CONTROL_CHARACTER_ESCAPES

MAX_GROUPS = 8
MAX_COLUMNS = 20
OPTIMAL_OPTION = "`optimal=True`"


def format_decimal(value: float) -> str:
    if 0 < value < 0.1:
        return f"{value:.2g}"
    return f"{value:,.2f}".rstrip("0").removesuffix(".")


def format_list(names: Sequence[str], limit: int = MAX_COLUMNS) -> str:
    suffix = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + suffix


def describe_optimality(game: SolvedGame, optimal_option: str | None = None) -> str:
    """Describe the gap to the lower bound. `optimal_option` is how the reader requests a search."""
    objective = "worst case" if game.config.is_worst_case else "average"
    if game.proven:
        return f"No tree has a better {objective}: this is proven."
    bound = f"No tree has a better {objective} than {format_decimal(game.lower_bound)}."
    if not game.complete:
        return (
            "The tree is too large to hold, so later questions are chosen during play, and these "
            f"figures come from sampled games. {bound}"
        )
    if game.config.optimal:
        return f"This is the best tree found. {bound} A longer time limit may close the gap."
    option = f" ({optimal_option})" if optimal_option else ""
    return f"This is the greedy tree. {bound} The optimal search{option} looks for the best."


def explain_first_question(game: SolvedGame) -> str:
    """One sentence on why the tree's root question was chosen, or "" if the tree has none."""
    first = game.first_opening
    if first is None:
        return ""
    most_even = min(game.openings, key=lambda opening: opening.remaining_fraction)
    start = f"The game starts with “{first.question}”"
    if most_even.remaining_fraction > first.remaining_fraction - 1e-9:
        return f"{start} because no other question leaves fewer {game.noun} after its worse answer."
    contrast = f"although “{most_even.question}” splits the {game.noun} more evenly"
    is_ranked_first = first.remaining_fraction <= game.openings[0].remaining_fraction + 1e-9
    if most_even.is_deferred and not first.is_deferred and is_ranked_first:
        return f"{start}, {contrast}, because numbers and dates are kept for last."
    if game.config.optimal and not game.is_first_question_greedy:
        size = "cheapest" if game.has_costs else "shortest"
        scope = "at worst" if game.config.is_worst_case else "on average"
        source = "there is" if game.proven else "that the search found"
        reason = f"it leads to the {size} whole game {source}, {scope}"
        return f"{start}, {contrast}, because {reason}."
    return f"{start}, {contrast}, because it rules out the most for its cost."


def compare_strategies(game: SolvedGame) -> list[tuple[str, str, str]]:
    """Return rows of (strategy, average, worst case)."""
    label = "This tree, in cost" if game.has_costs else "This tree"
    worst = format_decimal(game.worst) + ("" if game.complete else " or more")
    guessing = game.one_at_a_time
    return [
        (label, format_decimal(game.average), worst),
        (
            "Guessing one at a time",
            format_decimal(guessing.average),
            format_decimal(guessing.worst),
        ),
        ("Information bound", format_decimal(game.information_bound), str(game.depth_bound)),
    ]


def describe_redundancy(game: SolvedGame) -> list[str]:
    if game.droppable is None or game.enough is None:
        return ["There are too many items with unknown values to work out which traits can go."]
    if not game.droppable:
        return [f"Every trait is needed: dropping any one would merge some {game.noun}."]
    droppable = format_list(game.droppable)
    return [
        f"Any one of these can be dropped without merging {game.noun}: {droppable}.",
        f"Together, these are enough: {format_list(game.enough)}.",
    ]


def format_game_summary(game: SolvedGame, optimal_option: str = OPTIMAL_OPTION) -> str:
    feature_count = len(game.items.features.search_order)
    rows = [("Questions", "average", "worst"), *compare_strategies(game)]
    lines = [
        f"{len(game.items.names):,} {game.noun}, {format_count(feature_count, 'trait')}",
        "",
        *(f"{strategy:24}{average:>10}{worst:>12}" for strategy, average, worst in rows),
        "",
        describe_optimality(game, optimal_option),
        *describe_redundancy(game),
    ]
    if groups := game.inseparable:
        lines += ["", "Cannot be told apart:"]
        lines += [f"  {format_alternatives(group)}" for group in groups[:MAX_GROUPS]]
    if len(groups) > MAX_GROUPS:
        lines.append(f"  and {len(groups) - MAX_GROUPS:,} more groups")
    return "\n".join(line.translate(CONTROL_CHARACTER_ESCAPES) for line in lines)


def summarize_game(game: SolvedGame) -> dict[str, Any]:
    """Return the results as JSON values."""
    names = "average worst lower_bound proven objective complete information_bound inseparable"
    return {
        **{name: getattr(game, name) for name in names.split()},
        "one_at_a_time": game.one_at_a_time._asdict(),
        "droppable": game.droppable,
        "enough": game.enough,
        "questions": game.questions,
    }
