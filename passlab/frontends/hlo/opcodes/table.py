"""The tables of opcodes and custom calls, and what a translation may ask about its instruction."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from passlab.core.errors import Error, UnsupportedError
from passlab.core.op import require
from passlab.core.types import Shape, Type
from passlab.frontends.hlo.scalars import ScalarFunction
from passlab.frontends.hlo.scanner import without_comments
from passlab.frontends.hlo.syntax import ArrayShape, Computation, Instruction, leaves

if TYPE_CHECKING:
    from passlab.frontends.hlo.importer import Importer

Tensor = Any  # a traced value, on which NumPy's functions work
Tree = Any  # one of those, or nested tuples of them
Translation = TypeVar("Translation", bound=Callable[..., Tree])  # takes a `Call`, and then the operands

OPCODES: dict[str, Callable[..., Tree]] = {}
CUSTOM_CALLS: dict[str, Callable[..., Tree]] = {}

# What each axis has where the text leaves a field out, in the order of `Window`. A pad is two numbers.
_WINDOW_DEFAULTS: dict[str, Shape] = {
    "size": (1,),
    "stride": (1,),
    "pad": (0, 0),
    "lhs_dilate": (1,),
    "rhs_dilate": (1,),
    "rhs_reversal": (0,),
}


def _adds_to(table: dict[str, Callable[..., Tree]]) -> Callable[..., Callable[[Translation], Translation]]:
    def named(*names: str) -> Callable[[Translation], Translation]:
        def add(translation: Translation) -> Translation:
            table.update(dict.fromkeys(names, translation))
            return translation

        return add

    return named


opcode, custom_call = _adds_to(OPCODES), _adds_to(CUSTOM_CALLS)


class Window(NamedTuple):
    """One number for each axis, in each field."""

    sizes: Shape
    strides: Shape
    low: Shape
    high: Shape
    base_dilations: Shape  # these spread the operand out
    dilations: Shape  # and these the window
    reversals: Shape

    @property
    def interior(self) -> Shape:
        return tuple(each - 1 for each in self.base_dilations)


class Call(NamedTuple):
    instruction: Instruction
    importer: Importer

    @property
    def shape(self) -> ArrayShape:
        """That of the result as the text states it. Of several results, the first."""
        require(self.instruction.shape, "it needs the shape of its result")
        first: ArrayShape = leaves(self.instruction.shape)[0]
        return first

    @property
    def type(self) -> Type:
        return self.shape.type

    def has(self, key: str) -> bool:
        return key in self.instruction.attributes or key in self.instruction.callees

    def text(self, key: str, default: str | None = None) -> str:
        text = self.instruction.attributes.get(key, default)
        if text is None:
            raise Error(f"it needs {key}=")
        return text[1:-1] if text.startswith('"') else without_comments(text)

    def choice(self, key: str, choices: dict[str, Any], default: str | None = None) -> Any:
        word = self.text(key, default)
        require(word.upper() in choices, f"{key}= is one of {', '.join(choices)}, not {word[:40]}")
        return choices[word.upper()]

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self.choice(key, {"TRUE": True, "FALSE": False}, str(default)))

    def integer(self, key: str, default: int | None = None) -> int:
        (number,) = self._numbers(key, self.text(key, None if default is None else str(default)), ",")
        return number

    def integers(self, key: str, required: bool = False) -> Shape:
        """As in `{0,2}`. No such list holds a negative number."""
        numbers = self._numbers(key, self.text(key, None if required else "{}").strip("{}"), ",")
        require(min(numbers, default=0) >= 0, f"{key}= holds a negative number")
        return numbers

    def per_axis(self, key: str, text: str) -> list[Shape]:
        """As in `1_2x0_0`."""
        return [self._numbers(key, part, "_") for part in text.split("x")] if text else []

    @staticmethod
    def _numbers(key: str, text: str, separator: str) -> Shape:
        words = text.split(separator) if text.strip() else []
        require(all(re.fullmatch(r"\s*-?[0-9]{1,18}\s*", word) for word in words), f"{key}= must hold whole numbers")
        return tuple(map(int, words))

    def window(self, rank: int) -> Window:
        """As in `{size=3x3 stride=2x2 pad=1_1x1_1}`."""
        words = re.split(r"\s++", self.text("window", "{}").strip("{}").replace("=", " ").strip())
        given = dict(zip(words[::2], words[1::2], strict=False))
        require(given.keys() <= _WINDOW_DEFAULTS.keys(), f"a window has only {', '.join(_WINDOW_DEFAULTS)}")

        def field(name: str, default: Shape) -> list[Shape]:
            axes = self.per_axis(name, given.get(name, "")) or [default] * rank
            require(list(map(len, axes)) == [len(default)] * rank, f"its window's {name}= must cover {rank} axes")
            return [tuple(axis[at] for axis in axes) for at in range(len(default))]

        window = Window(*(column for name, default in _WINDOW_DEFAULTS.items() for column in field(name, default)))
        require(all(each > 0 for each in window.base_dilations), "a dilation must be positive")
        return window

    def config(self) -> Any:
        """The `backend_config`: JSON, perhaps in a string, or else MLIR's `{name = 1 : i64}`."""
        text = self.instruction.attributes.get("backend_config", "{}")
        text = json.loads(text) if text.startswith('"') else text
        if '":' in text:
            return json.loads(text)
        fields = re.findall(r"\b(\w++) = (-?[0-9]++(?![.\w])|true|false)", text)
        return {name: json.loads(value) for name, value in fields}

    def callees(self, *keys: str) -> list[Computation]:
        found = [each for key in keys for each in self.instruction.callees.get(key, ())]
        require(found, f"it needs {keys[0]}=")
        return found

    def run(self, key: str, *arguments: Tree) -> Tree:
        return self.importer.run(self.callees(key)[0], arguments)

    def function(self, key: str = "to_apply") -> ScalarFunction:
        return self.importer.function(self.callees(key)[0])


def one_or_tuple(results: Any) -> Tree:
    """An opcode that takes several arrays gives a tuple, unless it got just one."""
    results = tuple(results)
    return results[0] if len(results) == 1 else results


@opcode("custom-call")
def call_by_name(call: Call, *operands: Tree) -> Tree:
    target = call.text("custom_call_target")
    if target not in CUSTOM_CALLS:
        raise UnsupportedError(f"the custom call {target[:200]!r} is not known")
    return CUSTOM_CALLS[target](call, *operands)
