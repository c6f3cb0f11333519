"""The loop level's random nests, with their gathers, guards, scans and scratch, through the CUDA passes."""

import importlib
import sys
from pathlib import Path

import pytest
from cuda_programs import assert_equal, on_each_device

import passlab as pl
from passlab.core.verify import verify

sys.path.append(str(Path(__file__).parents[1] / "loops"))
RandomNest = importlib.import_module("test_random_nests").RandomNest


@on_each_device
@pytest.mark.parametrize("seed", range(24))
def test_random_nests_agree_with_the_evaluator(simulate, seed, monkeypatch):
    if seed % 2:  # small nests are then split too
        monkeypatch.setattr(importlib.import_module("passlab.passes.loops.split_long_reductions"), "LONG", 16)
        for name in ("LONG", "BLOCK_TERMS", "LEAST_TERMS"):
            monkeypatch.setattr(importlib.import_module("passlab.passes.cuda.split_across_blocks"), name, 8)
    nest = RandomNest(seed, scheduled=False)
    executable = pl.compile(nest.module, target="cuda", simulate=simulate).executable(*nest.arrays)
    verify(executable.module)
    assert_equal(executable.run(*nest.arrays), pl.evaluate(nest.module, *nest.arrays))
