"""Remove work that changes nothing, and replace slow ops by quick ones.

    x * 1  ->  x        x ** 2  ->  x * x        transpose(transpose(x))  ->  x

Floats follow IEEE, so fewer identities hold than one learns at school: x + 0 turns -0.0 into 0.0, and x * 0, x - x
and x / x are NaN for an infinite x. Those are declined unless the program is compiled with `fast_math=True`.
"""

from passlab.core import rule_pass
from passlab.passes.graph.simplify import identities, movement, strength

simplify = rule_pass("simplify", [*identities.RULES, *strength.RULES, *movement.RULES], __doc__, repeat=True)
