"""What the tests of the graph passes share: run one pass on text, and compare the text and the numbers."""

import itertools
import re
from typing import NamedTuple

import numpy as np

import passlab as pl
from passlab.core.evaluate import run_module
from passlab.core.events import Listener
from passlab.core.numerics import is_inexact, same_bits
from passlab.core.text.printer import print_module

EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-42, -3e38, 1.0]


class Outcome(NamedTuple):
    before: pl.Module
    after: pl.Module
    rewrites: list
    reasons: list[str]


def module_of(source):
    """Text may have its lines parted by semicolons."""
    return pl.parse(source.replace(";", "\n")) if isinstance(source, str) else source


def run(name, source, **options):
    before, listener = module_of(source), Listener()
    (stock,) = pl.pipeline([name]).configure(name, **options)
    after = stock.run(before, listener)
    pl.verify(after)
    return Outcome(before, after, listener.rewrites, [each.reason for each in listener.declines])


def canonical(source):
    """The text, with its values numbered in the order in which they appear."""
    numbers = {}
    text = print_module(module_of(source), locations=False)
    return re.sub(r"%[\w.]+", lambda match: f"%{numbers.setdefault(match[0], len(numbers))}", text)


def ops_of(module):
    return [node.op for node in module.walk() if node.op != "parameter"]


def inputs_for(module, edges=False, seed=0):
    rng = np.random.default_rng(seed)
    arrays = []
    for value in module.inputs:
        if is_inexact(value.dtype):
            array = np.array(rng.standard_normal(value.shape))
            if edges:
                array.flat[: len(EDGES)] = rng.permutation(EDGES)[: array.size]
        else:
            array = rng.integers(0, 2 if value.dtype == bool else 100, value.shape)
        with np.errstate(over="ignore"):
            arrays.append(np.asarray(array).astype(value.dtype))
    return arrays


def assert_same_numbers(before, after, exact, tolerance=1e-5):
    """An exact change keeps every bit, also on special values."""
    arrays = inputs_for(before, edges=exact)
    for want, got in zip(run_module(before, arrays), run_module(after, arrays), strict=True):
        if exact or not is_inexact(want.dtype):
            assert same_bits(got, want), (got, want)
        else:
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)


def assert_rewrites(name, before, after, **options):
    outcome = run(name, before, **options)
    assert outcome.rewrites
    assert canonical(outcome.after) == canonical(after)
    assert_same_numbers(outcome.before, outcome.after, all(each.kind == "exact" for each in outcome.rewrites))
    return outcome


def assert_declines(name, source, reason, **options):
    outcome = run(name, source, **options)
    assert outcome.after is outcome.before
    assert any(reason in each for each in outcome.reasons), outcome.reasons


def assert_leaves_alone(name, source):
    outcome = run(name, source)
    assert outcome.after is outcome.before


def graph_pipeline():
    return pl.pipeline(list(itertools.takewhile(lambda name: name != "fuse", pl.pipeline("cpu").names)))
