"""Pairs two sets one to one, from a short list of possible pairs."""

import numpy as np

from ringsight.arrays import Floats, Ints


def assign(lefts: Ints, rights: Ints, costs: Floats) -> Ints:
    """Rows of the list: the cheapest first, and then partners swapped where that costs less."""
    order = np.argsort(costs).tolist()
    pairs, prices = list(zip(lefts.tolist(), rights.tolist(), strict=True)), costs.tolist()
    rows: dict[tuple[int, int], int] = {}
    right_of: dict[int, int] = {}
    left_of: dict[int, int] = {}
    for row in order:
        left, right = pairs[row]
        rows.setdefault(pairs[row], row)
        if left not in right_of and right not in left_of:
            right_of[left], left_of[right] = right, left
    for (left, right), row in rows.items():
        other_left, other_right = left_of.get(right, left), right_of.get(left, right)
        if other_left == left or other_right == right or (other_left, other_right) not in rows:
            continue
        now = prices[rows[left, other_right]] + prices[rows[other_left, right]]
        if prices[row] + prices[rows[other_left, other_right]] < now:
            right_of[left], right_of[other_left] = right, other_right
            left_of[right], left_of[other_right] = left, other_left
    return np.array([rows[pair] for pair in right_of.items()], np.intp)
