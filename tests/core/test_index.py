import itertools
import random

import numpy as np
import pytest

from passlab import ParseError
from passlab.core.index import Index, linear, unravelled

i, j, k = map(Index.of, "ijk")


def random_index(rng, ranges, depth):
    """An index, and the same function in plain Python."""
    factors = {name: rng.choice([0, 1, 1, 2, 3, 4, 6, 12, -1, -4]) for name in ranges}
    constant = rng.randint(-9, 9)
    index = Index(factors, constant)
    parts = []
    for _ in range(rng.randint(0, 2) if depth else 0):
        inner, plain = random_index(rng, ranges, depth - 1)
        divisor, factor = rng.choice([2, 3, 4, 6, 12]), rng.choice([1, 1, 2, 4])
        for remainder, weight in rng.choice([[(0, 1)], [(1, 1)], [(1, 1), (0, divisor)]]):
            index += (inner.modulo if remainder else inner.divided)(divisor, ranges) * (factor * weight)
            parts.append((plain, divisor, remainder, factor * weight))

    def function(point):
        affine = constant + sum(factor * point[name] for name, factor in factors.items())
        return affine + sum(weight * divmod(plain(point), by)[which] for plain, by, which, weight in parts)

    return index, function


@pytest.mark.parametrize("seed", range(4))
def test_simplifying_and_printing_keep_the_value_at_every_point(seed):
    rng = random.Random(seed)
    for _ in range(150):
        ranges = {name: rng.randint(1, 6) for name in "ijk"}
        point = dict(zip(ranges, np.indices(tuple(ranges.values())), strict=True))
        index, plain = random_index(rng, ranges, 2)
        wanted = plain(point)
        assert np.all(index.simplified(ranges).evaluate(point) == wanted), index
        assert Index.parse(str(index)) == index
        low, high = index.bounds(ranges)
        assert low <= wanted.min() and wanted.max() <= high


@pytest.mark.parametrize("shape", list(itertools.permutations([2, 3, 5, 1])))
def test_a_reshape_and_its_inverse_leave_no_division(shape):
    assert linear(unravelled(i, shape, {"i": 30}), shape, {"i": 30}) == i


def test_ranges_remove_a_division():
    ranges = {"i": 7, "j": 4, "k": 3}
    position = 12 * i + 3 * j + k
    assert position.divided(3, ranges).modulo(4, ranges) == j
    assert str(position // 12) == "(3*j + k) // 12 + i"


@pytest.mark.parametrize("text", ["i * j", "i // 0", "i ** 2", "f(i)", "1.5", "(" * 999, "", "9" * 30])
def test_bad_text_is_a_parse_error(text):
    with pytest.raises(ParseError, match="is not an index"):
        Index.parse(text)
