"""From nests of stages to explicit loops over vectors, for the CPU."""

from passlab.passes.loops.lower_loops import lower_loops
from passlab.passes.loops.schedule import schedule
from passlab.passes.loops.split_long_reductions import split_long_reductions

__all__ = ["lower_loops", "schedule", "split_long_reductions"]
