"""Elementary functions from the C library, one lane at a time, for those that no pass has approximated."""

from __future__ import annotations

from passlab.backends.cpu.abi import KERNEL_PREFIX
from passlab.backends.cpu.kernel.conversions import convert
from passlab.backends.cpu.kernel.function import F64, I32, Function, Operand, constant, like, mangled
from passlab.core.errors import UnsupportedError

_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh cbrt hypot erf erfc fmod"
_INVERSES = "sin cos tan tan2 sinh cosh tanh"
C_NAMES = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}" for name in _INVERSES.split()},
    "power": "pow",
}


def call(f: Function, op: str, *operands: Operand) -> Operand:
    """float32 goes through the double function and is rounded once, as on the evaluator."""
    wide = [convert(f, operand, F64) for operand in operands]
    if op == "sigmoid":
        return convert(f, _sigmoid(f, *wide), operands[0].dtype)
    if op not in C_NAMES:
        raise UnsupportedError(f"the CPU back end has no code for {op}")
    lanes = wide[0].lanes
    name = C_NAMES[op] if lanes == 1 else _define_by_lane(f, C_NAMES[op], len(wide), lanes)
    return convert(f, f.pure(F64, lanes, f.call(name, wide[0].type, *wide), *wide), operands[0].dtype)


def _sigmoid(f: Function, x: Operand) -> Operand:
    small = call(f, "exp", f.binary("fsub", like(x, 0), f.intrinsic("fabs", x)))
    return f.binary("fdiv", f.select(f.compare("olt", x, 0), small, like(x, 1)), f.binary("fadd", small, 1))


def _define_by_lane(caller: Function, function: str, arity: int, lanes: int) -> str:
    name = f"{KERNEL_PREFIX[1:]}.{function}.{mangled(F64, lanes)}"
    if name in caller.unit.definitions:
        return name
    f = Function(caller.unit)
    vectors = [f.fresh(F64, lanes) for _ in range(arity)]

    def step(state: list[Operand]) -> tuple[list[Operand], Operand]:
        lane, results = state
        scalars = [f.here(F64, 1, f"extractelement {vector}, {lane}") for vector in vectors]
        result = f.here(F64, 1, f.call(function, "double", *scalars))
        following = f.binary("add", lane, 1)
        updated = f.here(F64, lanes, f"insertelement {results}, {result}, {lane}")
        return [following, updated], f.compare("ult", following, lanes)

    _, results = f.loop([constant(0, I32), vectors[0]], step)
    header = f"internal {results.type} @{name}({', '.join(map(str, vectors))})"
    caller.unit.definitions[name] = f.finish(header, f"ret {results}")
    return name
