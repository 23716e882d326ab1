"""The definition of each derived feature, as an expression that every backend evaluates.

An expression is a float constant, or a tuple of a primitive's name and its arguments. Primitives
use IEEE 754 double arithmetic, and give a missing value if an argument is missing:

- ``("input", index)``: the encoded value of the source feature `index`.
- ``("add", a, b)``, ``("subtract", a, b)``, ``("multiply", a, b)``, ``("floor", a)``.
- ``("divide", a, b)``: missing if `b` is zero.
- ``("modulo", a, b)``: ``a - b * floor(a / b)``, for a positive constant `b`.
- ``("within", a, low, high)``: `a`, or missing outside these constant limits.
- ``("flush", a, limit)``: `a`, or zero if its magnitude is below this constant.

No expression overflows or underflows, which is an error in some databases.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from askwood.data.schema import CALENDAR_OPERATIONS, Column, Feature, Kind, Operation, Schema

type Expression = float | tuple[Any, ...]
type Primitives = Mapping[str, Callable[..., Any]]

MAX_OPERAND = 1e70  # so that a product or ratio is at most `MAX_MAGNITUDE`
MIN_OPERAND = 1e-70
FIRST_DAY, END_DAY = -719_162.0, 2_932_897.0  # 0001-01-01 and 10000-01-01, in days since 1970
DAYS_BEFORE_1970 = 719_468.0  # since 0000-03-01
DAYS_IN_400_YEARS, DAYS_IN_4_YEARS, DAYS_IN_5_MONTHS = 146_097.0, 1461.0, 153.0
HOUR_TOLERANCE = 1e-7  # above the rounding error of a full hour as a fraction of a day


def build_expression(schema: Schema, feature: Feature) -> Expression:
    """Return the expression of a derived feature. That of a cross gives its combination's key."""
    assert feature.derived
    operation = feature.derived.operation
    inputs = [("input", schema.feature_offsets[source]) for source in feature.sources]
    columns = [schema.columns[source] for source in feature.sources]
    if operation in CALENDAR_OPERATIONS:
        return _build_calendar_part(operation, ("within", inputs[0], FIRST_DAY, END_DAY))
    if operation is Operation.CROSS:
        key: Expression = inputs[0]
        for code, column in zip(inputs[1:], columns[1:], strict=True):
            key = ("add", ("multiply", key, float(len(column.levels))), code)
        return key
    operands = list(map(_build_operand, inputs, columns, strict=True))
    primitive = {
        Operation.DIFFERENCE: "subtract",
        Operation.PRODUCT: "multiply",
        Operation.RATIO: "divide",
    }.get(operation, "add")
    result = reduce(lambda left, right: (primitive, left, right), operands)
    return ("divide", result, float(len(operands))) if operation is Operation.MEAN else result


def get_cross_keys(schema: Schema, feature: Feature) -> dict[int, int]:
    """Return the level index of a cross by key, for the combinations whose levels all exist."""
    assert feature.derived
    columns = [schema.columns[source] for source in feature.sources]
    levels_by_key = {}
    for level, combination in enumerate(feature.derived.combinations):
        key = 0
        for column, label in zip(columns, combination, strict=True):
            if (code := column.codes.get(label)) is None:
                break
            key = key * len(column.levels) + code
        else:
            levels_by_key[key] = level
    return levels_by_key


def _build_operand(value: Expression, column: Column) -> Expression:
    if column.kind is Kind.ORDINAL:  # steps count from 1, and a non-response is missing
        step_count = len(column.levels) - column.off_scale_count
        return ("add", ("within", value, 0.0, step_count - 1.0), 1.0)
    if column.levels:
        return value
    return ("flush", ("within", value, -MAX_OPERAND, MAX_OPERAND), MIN_OPERAND)


def _build_calendar_part(operation: Operation, days: Expression) -> Expression:
    """Use the proleptic Gregorian calendar, with years from March, so that a leap day is last."""

    def scale(value: Expression, factor: float, offset: float) -> Expression:
        return ("add", ("multiply", value, factor), offset)

    def floor_divide(value: Expression, divisor: float) -> Expression:
        return ("floor", ("divide", value, divisor))

    if operation is Operation.HOUR:
        return ("floor", scale(("modulo", days, 1.0), 24 - HOUR_TOLERANCE, HOUR_TOLERANCE))
    day = ("floor", days)
    if operation is Operation.WEEKDAY:  # 1970-01-01 was a Thursday
        return ("modulo", ("add", day, 3.0), 7.0)
    quarter_days = scale(day, 4.0, 4 * DAYS_BEFORE_1970 + 3)
    day_of_century = floor_divide(("modulo", quarter_days, DAYS_IN_400_YEARS), 4.0)
    day_from_march = floor_divide(("modulo", scale(day_of_century, 4.0, 3.0), DAYS_IN_4_YEARS), 4.0)
    if operation is Operation.DAY_OF_YEAR:
        return ("add", ("modulo", ("add", day_from_march, 60.0), 366.0), 1.0)
    fifth_days = scale(day_from_march, 5.0, 2.0)
    if operation is Operation.MONTH:
        return ("modulo", ("add", floor_divide(fifth_days, DAYS_IN_5_MONTHS), 2.0), 12.0)
    return ("add", floor_divide(("modulo", fifth_days, DAYS_IN_5_MONTHS), 5.0), 1.0)


def evaluate_expression(
    expression: Expression, inputs: Sequence[Any] | Any, primitives: Primitives
) -> Any:
    """Evaluate with one backend's `primitives`. `inputs` is indexed by source feature."""
    if not isinstance(expression, tuple):
        return expression
    name, *arguments = expression
    if name == "input":
        return inputs[arguments[0]]
    return primitives[name](*[evaluate_expression(a, inputs, primitives) for a in arguments])


ARRAY_PRIMITIVES: Primitives = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda a, b: a / np.where(b == 0, np.nan, b),
    "floor": np.floor,
    "modulo": lambda a, b: a - b * np.floor(a / b),
    "within": lambda a, low, high: np.where((a >= low) & (a <= high), a, np.nan),
    "flush": lambda a, limit: np.where(np.abs(a) < limit, 0.0, a),
}


def evaluate_scalar(expression: Any, inputs: Any) -> Any:
    """Evaluate the expression of a derived feature for one row. A missing value is NaN."""
    if isinstance(expression, float):
        return expression
    name = expression[0]
    if name == "input":
        return inputs[expression[1]]
    a = evaluate_scalar(expression[1], inputs)
    if name == "floor":
        return a // 1
    b = evaluate_scalar(expression[2], inputs)
    if name == "within":
        return a if b <= a <= expression[3] else math.nan
    if name == "flush":
        return 0.0 if abs(a) < b else a
    if name == "divide":
        return a / b if b else math.nan
    if name == "modulo":
        return a - b * (a / b // 1)
    return a + b if name == "add" else a - b if name == "subtract" else a * b
