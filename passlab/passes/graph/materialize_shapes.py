"""Turn the ops that ask for a shape, a size or a rank into constants.

    shape_of(x: f32[4,8])  ->  constant([4, 8])

Every shape is known at compile time, even where the elements are not. So `fold-constants` can then go on with the
arithmetic on shapes, and a value that was needed only for its shape is removed.
"""

from __future__ import annotations

from passlab.core import Module
from passlab.passes.graph.expand_composites import expand


def materialize_shapes(module: Module) -> Module:
    return expand(module, ("shape_of", "size_of", "rank_of"))
