"""The verifier: every value is defined once and before its uses, and every node obeys its op's type rule."""

from __future__ import annotations

from collections.abc import Callable

from passlab.core.errors import Error, LimitError, VerifyError
from passlab.core.ir import LEVELS, Instruction, Module, Node, Region, check_is_module
from passlab.core.op import OPS, require
from passlab.core.types import Type

MAX_NESTING = 64
MAX_NODES = 1_000_000

# Checks that span the whole module, such as the lifetimes of buffers. Op families add theirs.
MODULE_CHECKS: list[Callable[[Module], None]] = []


def check_size(nodes: int, depth: int) -> None:
    if nodes > MAX_NODES or depth > MAX_NESTING:
        raise LimitError(f"a module may have {MAX_NODES:,} nodes, nested {MAX_NESTING} deep")


def verify(module: Module) -> None:
    """Raise a `VerifyError` that names the first node at fault, if there is one."""
    check_is_module(module, "pl.verify")
    require(module.level in LEVELS, f"the level is one of {', '.join(LEVELS)}, not {module.level!r}")
    _Verifier(module).region(module.body, {}, ())
    for check in MODULE_CHECKS:
        check(module)


def node_error(module: Module, instruction: Instruction, message: str) -> VerifyError:
    node = Node(module, instruction)
    error = VerifyError(f"{node} from {node.location}: {message}")
    error.node = node
    return error


class _Verifier:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.defined: set[int] = set()

    def region(self, region: Region, visible: dict[int, Type], enclosing: tuple[str, ...]) -> None:
        check_size(len(self.defined) + len(region.body), len(enclosing))
        for position, instruction in enumerate(region.parameters + region.body):
            try:
                require((instruction.op == "parameter") == (position < len(region.parameters)), "misplaced parameter")
                self.instruction(instruction, visible, enclosing)
            except VerifyError as error:
                raise (error if error.node else node_error(self.module, instruction, str(error))) from None
            except LimitError:
                raise
            except (Error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                # Type rules take attributes as Python arguments, so one that is missing or malformed ends here.
                raise node_error(self.module, instruction, f"bad operands or attributes ({error})") from error
        for output in region.outputs:
            require(output in visible, f"the output %{output} is not defined")
        require(region.output_types == tuple(visible[each] for each in region.outputs), "outputs of the wrong types")
        for instruction in region.parameters + region.body:
            for result in instruction.results:
                del visible[result]

    def instruction(self, instruction: Instruction, visible: dict[int, Type], enclosing: tuple[str, ...]) -> None:
        require(instruction.op in OPS, "there is no op {!r}", instruction.op)
        op = OPS[instruction.op]
        if op.within and set(op.within).isdisjoint(enclosing):
            raise VerifyError(f"it belongs in a {' or '.join(op.within)}")
        for arg in instruction.args:
            require(arg in visible, "%{} is not defined at this point", arg)
        for region in instruction.regions:
            self.region(region, {} if op.isolated else visible, (*enclosing, op.name))
        operands = [visible[arg] for arg in instruction.args]
        types = op.result_types(operands, instruction.attrs, instruction.regions, instruction.types)
        if types != instruction.types:
            raise VerifyError(f"its result is {', '.join(map(str, types)) or 'nothing'}")
        require(len(instruction.results) == len(types), "it has {} results", len(types))
        if op.verify:
            op.verify(instruction)
        for result, type in zip(instruction.results, types, strict=True):
            require(result not in self.defined, "%{} is defined twice", result)
            require(0 <= result < self.module.next_id, "%{} is not below the module's next id", result)
            self.defined.add(result)
            visible[result] = type
