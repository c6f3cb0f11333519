"""From nests of stages to the programs of GPU threads."""

from passlab.passes.cuda.expand_rankings import expand_rankings
from passlab.passes.cuda.lower_threads import lower_threads
from passlab.passes.cuda.map_threads import map_threads
from passlab.passes.cuda.products import stage_products
from passlab.passes.cuda.split_across_blocks import split_across_blocks
from passlab.passes.cuda.transposes import stage_transposes
from passlab.passes.cuda.vectorize_accesses import vectorize_accesses

__all__ = [
    "expand_rankings",
    "lower_threads",
    "map_threads",
    "split_across_blocks",
    "stage_products",
    "stage_transposes",
    "vectorize_accesses",
]
