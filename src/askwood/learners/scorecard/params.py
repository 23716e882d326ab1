"""The size and the scale of a scorecard."""

from dataclasses import dataclass

from askwood.utils.validation import Integer, Number, Options, parameter, validate_parameters


@dataclass(frozen=True, kw_only=True)
class ScorecardParams:
    """The options of `to_scorecard`, which documents them."""

    max_columns: int = parameter(10, Integer(1, 50), "The maximum number of features.")
    max_lines: int = parameter(30, Integer(2, 200), "The maximum number of lines in all.")
    style: str = parameter("quiz", Options("quiz", "credit"), "The scale of the points.")
    max_points: int = parameter(10, Integer(1, 100), "The most points of a line in a quiz.")
    base_score: int = parameter(600, Integer(-(10**6), 10**6), "The total at `base_odds`.")
    base_odds: float = parameter(50.0, Number(1e-9, 1e9), "The odds at `base_score`.")
    points_to_double: int = parameter(20, Integer(1, 200), "The points that double the odds.")
    is_reversed: bool = False  # whether more points favor the first class

    def __post_init__(self) -> None:
        validate_parameters(self)
