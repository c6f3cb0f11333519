"""Replace elementary functions by range reduction, a polynomial and a scaling, all of which vectorise.

    exp(x)  ->  n = rint(x / log(2));  r = x - n * log(2);  scale2(1 + r + r**2 * P(r), n)

exp stays within 1.5 ULP and the others within 3.5, over the whole range of float32 and float64, and each keeps
its infinities, NaNs, signed zeros and denormals. The option `ops` lists the functions to replace, or is ["all"].
One that is left out calls the C library, an element at a time.
"""

from __future__ import annotations

from collections.abc import Sequence

from passlab.core import Error, Module, Rule
from passlab.core.rewrite import apply_rules

from . import error_function, exponential, logarithm, modulo, power, trigonometric

RULES = tuple(
    each
    for family in (exponential, logarithm, trigonometric, error_function, power, modulo)
    for each in vars(family).values()
    if isinstance(each, Rule)
)
FUNCTIONS = tuple(dict.fromkeys(op for each in RULES for op in each.ops))
C_NAMES = {"pow": "power", **{op.replace("arc", "a"): op for op in FUNCTIONS if op.startswith("arc")}}


def chosen_functions(*, ops: Sequence[str] = ("all",)) -> set[str]:
    names = [ops] if isinstance(ops, str) else ops
    if not isinstance(names, list | tuple | set | frozenset):
        raise Error(f'the option ops of approximate-math is a list of names such as ["exp"], not {ops!r}')
    for name in names:
        if name not in ("all", *FUNCTIONS, *C_NAMES):
            raise Error(f"approximate-math has no function {name!r}: choose from all, {', '.join(FUNCTIONS)}")
    return set(FUNCTIONS) if "all" in names else {C_NAMES.get(name) or name for name in names}


def approximate_math(module: Module, *, ops: Sequence[str] = ("all",)) -> Module:
    chosen = chosen_functions(ops=ops)
    return apply_rules(module, [each for each in RULES if chosen.issuperset(each.ops)])


vars(approximate_math).update(rules=RULES, check_options=chosen_functions)
