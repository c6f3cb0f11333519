"""What `pl.evaluate` and the verifier take, and what they refuse."""

import numpy as np
import pytest

import passlab as pl

SUM = pl.parse("%n = parameter : i8[2]\n%x = parameter : f32[]\n%s = add(%n, %n)\nreturn %s, %x")


def test_inputs_come_by_position_or_name_and_from_python():
    n = np.int8([1, 2])
    for doubled, x in pl.evaluate(SUM, n, x=0.1), pl.evaluate(SUM, x=np.float32(0.1), n=[1.0, 2]):
        assert doubled.tolist() == [2, 4] and x == np.float32(0.1)


@pytest.mark.parametrize(("n", "x"), [([1.5, 2], 0), ([300, 2], 0), ("12", 0), ([1, 2], None), ([1, 2], 1j), ([1], 0)])
def test_an_input_that_does_not_fit_is_named(n, x):
    with pytest.raises(pl.Error, match=f"the input {'x' if n == [1, 2] else 'n'} must be"):
        pl.evaluate(SUM, n, x)


@pytest.mark.parametrize("taker", [pl.evaluate, pl.verify, pl.lifetimes, pl.arena_bytes])
def test_only_a_module_will_do(taker):
    with pytest.raises(pl.Error, match="takes a Module, not str"):
        taker(str(SUM))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("convert(%x, dtype=None)", "None is not a dtype"),
        ('bitcast(%x, dtype="int32")', "'int32' is not a dtype"),
        ('patch(%x, %rare, %x, %x, function="matmul")', "not an elementary function"),
        ('patch(%x, %rare, %x, function="square")', "not an elementary function"),
    ],
)
def test_attributes_that_nothing_could_run_do_not_verify(call, message):
    with pytest.raises(pl.VerifyError, match=message):
        pl.parse(f"%x = parameter : f32[2,2]\n%rare = parameter : bool[2,2]\n%y = {call}\nreturn %y")


def test_an_integer_of_any_size_compares_exactly():
    less, greater = pl.evaluate(pl.trace(lambda n: (n < 10**400, n > -(10**400)), np.uint8([1])), np.uint8([1]))
    assert less.all() and greater.all()


LOOP = """module level=buffer
%y = alloc : i64[4]
launch(%y, modes=("out",)) {{
  %out = parameter : i64[4]
  for(axis="i", {}) {{
    %i = indices(at=[i])
    write(%out, %i, at=[i])
  }}
}}
return %y"""


def test_a_loop_counts_in_ints():
    assert pl.compile(pl.parse(LOOP.format("stop=4, count=4")))().tolist() == [0, 1, 2, 3]
    for bounds in "stop=4, count=0.5", "stop=4, count=True", "stop=4.0", "stop=True", "stop=4, clamp=1":
        with pytest.raises(pl.VerifyError, match=r"must be (an int|True or False)"):
            pl.parse(LOOP.format(bounds))


def test_a_scatter_flushes_the_denormals_that_it_adds_and_no_others():
    def add_at(x, at, updates):
        y = x.copy()
        np.add.at(y, at, updates)
        return y

    args = np.float32([1e-40, 1e-40, 1]), np.array([0]), np.float32([1e-40])
    module = pl.trace(add_at, *args).replace(flush_denormals=True)
    assert pl.evaluate(module, *args).tolist() == pl.compile(module)(*args).tolist() == [0, np.float32(1e-40), 1]
    assert pl.debug(module, *args).check().ok
