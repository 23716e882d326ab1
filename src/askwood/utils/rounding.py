"""Selection of numbers that are short to write."""

import math


def find_round_number(low: float, high: float, preferred: float) -> float:
    """Return the multiple of the coarsest step (..., 10, 5, 1, 0.5, ...) in [`low`, `high`].

    Of several, the nearest to `preferred` is returned. If all have over 14 digits, `preferred` is.
    """
    if low <= 0 <= high:
        return 0.0
    first_exponent = math.floor(math.log10(max(abs(low), abs(high))))
    for exponent in range(first_exponent, max(first_exponent - 14, -300), -1):
        for mantissa in (5, 1):
            if not math.isfinite(step := float(f"{mantissa}e{exponent}")):
                continue
            index = math.floor(preferred / step)
            multiples = [float(f"{k * mantissa}e{exponent}") for k in (index, index + 1)]
            if inside := [value for value in multiples if low <= value <= high]:
                return min(inside, key=lambda value: abs(value - preferred))
    return preferred
