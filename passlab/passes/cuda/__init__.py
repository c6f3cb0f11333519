"""From nests of stages to the programs of GPU threads."""

from passlab.passes.cuda.expand_rankings import expand_rankings
from passlab.passes.cuda.lower_threads import lower_threads
from passlab.passes.cuda.map_threads import map_threads
from passlab.passes.cuda.products import stage_products
from passlab.passes.cuda.select_parts import select_parts
from passlab.passes.cuda.shortlist_rankings import shortlist_rankings
from passlab.passes.cuda.split_across_blocks import split_across_blocks
from passlab.passes.cuda.split_scans import split_scans
from passlab.passes.cuda.spread_scatters import spread_scatters
from passlab.passes.cuda.transposes import stage_transposes
from passlab.passes.cuda.vectorize_accesses import vectorize_accesses

__all__ = [
    "expand_rankings",
    "lower_threads",
    "map_threads",
    "select_parts",
    "shortlist_rankings",
    "split_across_blocks",
    "split_scans",
    "spread_scatters",
    "stage_products",
    "stage_transposes",
    "vectorize_accesses",
]
