"""Passes, the immutable lists of them, and the one runner that both `jit` and `debug` use."""

from __future__ import annotations

import dataclasses
import difflib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from passlab.core.errors import Error, PassError, VerifyError, explained
from passlab.core.events import Listener
from passlab.core.float_mode import standard_floats
from passlab.core.ir import LEVELS, Module, check_is_module
from passlab.core.rewrite import Rule, check_ops_exist, keyword_options, rule_pass
from passlab.core.verify import verify
from passlab.core.watchdog import time_limit


@dataclass(frozen=True, eq=False)
class Pass:
    """A function from a module to a module, with its place in a pipeline."""

    name: str
    function: Callable[..., Module]
    level: str | None = None  # the level at which it works; a user's pass takes its neighbour's
    required: bool = False  # no code can be emitted without it. It does nothing where its work is already done.
    produces: str | None = None  # the level of its result, if that is a new one
    after: tuple[str, ...] = ()  # passes that must come first, if they are there at all
    needs: tuple[Pass, ...] = ()  # required passes that it runs again first, as a user's pass may have undone them
    options: Mapping[str, Any] = field(default_factory=dict)
    stock: bool = True  # what any other pass gives is always verified

    @cached_property
    def doc(self) -> str:
        """Its help: the docstring of its function, or else of its file."""
        own = inspect.getdoc(self.function)
        return own or (inspect.getdoc(inspect.getmodule(self.function)) if self.stock else "") or ""

    @property
    def rules(self) -> tuple[Rule, ...]:
        return getattr(self.function, "rules", ())

    @cached_property
    def defaults(self) -> Mapping[str, Any]:
        """Its options, with their default values."""
        return getattr(self.function, "options", None) or keyword_options(self.function)

    def run(self, module: Module, listener: Listener | None = None) -> Module:
        """Errors come as they were raised, and `listener.current` says which rule and node were at work."""
        listener = listener or Listener(recording=False)
        listener.name, listener.required = self.name, self.required
        with listener, standard_floats(), time_limit(None if self.stock else listener.seconds, self.name):
            for needed in self.needs:
                module = needed.function(module)
            result = self.function(module, **self.options)
        if not isinstance(result, Module):
            raise VerifyError(f"the pass {self.name} must return a Module, not {type(result).__name__}")
        if not self.stock and result is not module:
            verify(result)
            _check_same_signature(self.name, module, result)
        if self.produces and not listener.stopped_early and LEVELS.index(self.produces) > LEVELS.index(result.level):
            return result.replace(level=self.produces)
        return result

    def __repr__(self) -> str:
        return f"<pass {self.name}>"


def _check_same_signature(name: str, before: Module, after: Module) -> None:
    for part in ("parameter_types", "output_types"):
        old, new = getattr(before.body, part), getattr(after.body, part)
        if old != new:
            raise VerifyError(f"the pass {name} changed the {part.replace('_', ' ')} from {list(old)} to {list(new)}")


@dataclass(frozen=True, eq=False)
class Pipeline:
    """An immutable list of passes. Each method gives a new one."""

    passes: tuple[Pass, ...]
    target: str = "cpu"
    table: tuple[Pass, ...] = ()  # the target's stock passes, in their usual order

    def __post_init__(self) -> None:
        first = {name: position for position, name in reversed(list(enumerate(self.names)))}
        for position, each in enumerate(self.passes):
            for name in each.after:
                if first.get(name, -1) > position:
                    raise Error(f"the pass {each.name} must come after {name}")

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.passes]

    def __iter__(self) -> Iterator[Pass]:
        return iter(self.passes)

    def __len__(self) -> int:
        return len(self.passes)

    def with_passes(self, passes: Iterable[Pass]) -> Pipeline:
        return dataclasses.replace(self, passes=tuple(passes))

    def as_pass(self, given: Any) -> Pass:
        """The pass for a stock name, a rule, a list of rules or a function from `Module` to `Module`."""
        if isinstance(given, Pass):
            return given
        if isinstance(given, str):
            return self.table[_position(given, [each.name for each in self.table], f"the {self.target} target")]
        if isinstance(given, Rule):
            given = [given]
        if isinstance(given, list | tuple) and given and all(isinstance(each, Rule) for each in given):
            given = rule_pass("+".join(each.name for each in given), given, inspect.getdoc(given[0].function))
        if not callable(given):
            raise Error(f"a pass is a name, a rule or a function from Module to Module, not {type(given).__name__}")
        for each in getattr(given, "rules", ()):
            check_ops_exist(each)
        return Pass(getattr(given, "__name__", type(given).__name__), given, stock=False)

    def insert(self, new: Any, *, before: str | None = None, after: str | None = None) -> Pipeline:
        """With one more pass, next to the first pass of the given name."""
        neighbour_name = before or after
        if neighbour_name is None or (before and after):
            raise Error("say where the pass goes with either before= or after=")
        position = _position(neighbour_name, self.names)
        neighbour, inserted = self.passes[position], self.as_pass(new)
        if inserted.level is None:
            inserted = dataclasses.replace(inserted, level=(after and neighbour.produces) or neighbour.level)
        position += after is not None
        return self.with_passes((*self.passes[:position], inserted, *self.passes[position:]))

    def without(self, *names: str) -> Pipeline:
        """With every pass of these names left out."""
        for name in names:
            if self.passes[_position(name, self.names)].required:
                raise Error(f"the pass {name} is required: no code can be emitted without it")
        return self.with_passes(each for each in self.passes if each.name not in names)

    def configure(self, name: str, /, **options: Any) -> Pipeline:
        """With these options for every pass of this name."""
        first = self.passes[_position(name, self.names)]
        for option in options.keys() - first.defaults.keys():
            raise Error(f"the pass {name} has no option {option!r}: it has {', '.join(first.defaults) or 'none'}")
        if check := getattr(first.function, "check_options", None):
            check(**options)
        return self.with_passes(
            dataclasses.replace(each, options={**each.options, **options}) if each.name == name else each
            for each in self.passes
        )

    def required_only(self) -> Pipeline:
        """What finishes any snapshot with no further optimisation."""
        return self.with_passes(each for each in self.completed() if each.required)

    def completed(self, level: str = "graph") -> Pipeline:
        """The passes that compile a module of this level: these from that level on, and every required one."""
        passes = [each for each in self.passes if each.required or _reaches(each, level)]
        usual = {each.name: position for position, each in reversed(list(enumerate(self.table)))}
        for needed in self.table:
            if needed.required and all(each.name != needed.name or not each.stock for each in passes):
                later = (at for at, each in enumerate(passes) if _belongs_after(each, needed, usual))
                passes.insert(next(later, len(passes)), needed)
        return self.with_passes(passes)

    def run(self, module: Module) -> Module:
        """Run just these passes."""
        check_is_module(module, "a pipeline's run")
        for each in self.passes:
            listener = Listener(recording=False)
            try:
                module = each.run(module, listener)
            except Exception as error:
                raise failure(each, listener, error) from error
        return module

    def __repr__(self) -> str:
        rows = (f"  {each.level or '':7}{each.name}{' (required)' * each.required}" for each in self.passes)
        return "\n".join([f"Pipeline for {self.target}:", *rows])


def failure(failed: Pass, listener: Listener, error: Exception) -> Error:
    """The error for a pass that raised. One of passlab's own keeps its class."""
    place = ""
    if listener.current:
        rule, node = listener.current
        place = f"{f' in the rule {rule}' * (rule != failed.name)} on {node} from {node.location}"
    kind = type(error) if isinstance(error, Error) else PassError
    advice = "Call pl.debug with the same arguments to look into it."
    return kind(f"the pass {failed.name} failed{place}: {explained(error)}\n{advice}")


def _reaches(each: Pass, level: str) -> bool:
    return each.level is None or LEVELS.index(each.level) >= LEVELS.index(level)


def _belongs_after(each: Pass, needed: Pass, usual: Mapping[str, int]) -> bool:
    return each.stock and usual.get(each.name, -1) > usual[needed.name]


def _position(name: str, names: list[str], owner: str = "this pipeline") -> int:
    if name in names:
        return names.index(name)
    close = difflib.get_close_matches(str(name), names, 1)
    hint = f"did you mean {close[0]}?" if close else f"it has {', '.join(dict.fromkeys(names)) or 'none'}"
    raise Error(f"{owner} has no pass {name!r}: {hint}")
