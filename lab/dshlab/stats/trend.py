"""Whether a series rises. It needs no SciPy, so `trace` can use it."""

from collections.abc import Sequence
from itertools import combinations
from math import ceil, factorial


def rise_p_value(values: Sequence[float]) -> float:
    """Mann and Kendall's exact test: the share of all orders that have as few falling pairs.

    A tie counts as half a fall.
    """
    falls = sum((a > b) + (a == b) / 2 for a, b in combinations(values, 2))
    orders = [1] + [0] * ceil(falls)  # By their number of falling pairs.
    for length in range(1, len(values)):  # The next value falls below 0 to `length` earlier ones.
        orders = [sum(orders[max(0, at - length) : at + 1]) for at in range(len(orders))]
    return sum(orders) / factorial(len(values))
