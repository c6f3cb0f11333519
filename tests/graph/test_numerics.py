import numpy as np
import pytest

from passlab.core.combiners import COMBINERS, as_combiner
from passlab.core.errors import UnsupportedError
from passlab.core.numerics import flush_denormals, round_to, same_bits, ulp, ulp_error
from passlab.core.types import DTYPES

FLOATS = [np.float16, DTYPES["bf16"], np.float32, np.float64]


@pytest.mark.parametrize(("dtype", "digits"), [(np.float16, 11), (DTYPES["bf16"], 8)])
def test_narrow_floats_round_once(dtype, digits):
    tie = 1 + 2.0**-digits
    wide = np.array([tie + 2.0**-40, tie, tie - 2.0**-40, -tie - 2.0**-40, 1e300, -1e-300, np.nan])
    above = 1 + 2.0 ** (1 - digits)
    assert same_bits(round_to(wide, dtype), np.array([above, 1, 1, -above, np.inf, -0.0, np.nan], dtype))
    assert round_to(wide[0], dtype) == above


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_ulp_is_the_gap_to_the_next_float(dtype):
    x = np.array([0, 1e-7, 0.75, 1, 1000], dtype)
    above = np.nextafter(x, np.array(np.inf, dtype))
    assert (ulp(x, dtype) == above.astype(np.float64) - x.astype(np.float64)).all()
    assert ulp_error(above, x).tolist() == [1] * 5


def test_errors_at_special_values():
    got = np.float32([np.nan, np.inf, np.inf, np.inf, np.nan, 1, 1, 1])
    want = np.float64([np.nan, np.inf, 1e39, 1, 1, np.inf, np.nan, 1 + 2.0**-24])
    assert ulp_error(got, want).tolist() == [0, 0, 0, np.inf, np.inf, np.inf, np.inf, 0.5]
    assert ulp_error(np.int64([2**62, 5]), np.int64([2**62 + 1, 5])).tolist() == [1, 0]


def test_flushing_keeps_signs_and_spares_float16():
    assert same_bits(flush_denormals(np.float32([1e-40, -1e-40, 2e-38, np.nan])), np.float32([0, -0.0, 2e-38, np.nan]))
    assert same_bits(flush_denormals(np.complex64(1e-40 + 1j)), np.complex64(1j))
    assert flush_denormals(np.float16(1e-7)) > 0


def test_bits_tell_zeros_and_dtypes_apart_but_not_nans():
    assert not same_bits(0.0, -0.0)
    assert not same_bits(np.float32(1), np.float64(1))
    assert same_bits(np.nan, -np.nan)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, *FLOATS])
def test_an_identity_changes_nothing(dtype):
    x = np.array([0, 1, 100, 7]).astype(dtype)
    for combiner in COMBINERS.values():
        if combiner.accepts(dtype):
            operands = (x, np.arange(4))[: combiner.arity]
            assert all(map(same_bits, combiner.combine(combiner.identities(dtype), operands), operands)), combiner


def test_a_combiner_is_found_by_name_or_ufunc():
    assert as_combiner(np.add) == "add" == as_combiner("add")
    with pytest.raises(UnsupportedError, match="no combiner 'subtract'"):
        as_combiner(np.subtract)


def test_a_sum_is_wide_whatever_the_strides():
    x = np.random.default_rng(0).uniform(0.5, 1.5, (100_000, 2)).astype(np.float32)
    (total,) = COMBINERS["add"].reduce([x], (0,))
    assert same_bits(total, x.sum(0, np.float64).astype(np.float32))
