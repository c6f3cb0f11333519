"""Have XLA dump its passes on one JAX function, and open the dump. No flag of the process changes."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from passlab.core.errors import Error
from passlab.debugger.foreign.xla import open_dump
from passlab.debugger.origin import Origin
from passlab.debugger.recording import Recording


def record_jax(function: Callable[..., Any], /, *args: Any, **compiler_options: Any) -> Recording:
    try:
        import jax
    except ImportError:
        raise Error("this needs JAX: pip install jax") from None

    def is_data(argument: Any) -> bool:
        return any(hasattr(leaf, "dtype") or isinstance(leaf, float | complex) for leaf in jax.tree.leaves(argument))

    def is_key(leaf: Any) -> bool:
        return bool(jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key))

    def plain(tree: Any) -> list[Any]:
        return [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in jax.tree.leaves(tree)]

    # Ints, strings and the like are fixed, as in `pl.jit`.
    fixed = [at for at, each in enumerate(args) if not is_data(each) and not isinstance(each, list | dict)]
    with tempfile.TemporaryDirectory(prefix="passlab-") as folder:
        dumping = {"xla_dump_to": folder, "xla_dump_hlo_pass_re": ".*", "xla_dump_large_constants": True}
        try:
            lowered = jax.jit(function, static_argnums=fixed, keep_unused=True).lower(*args)
            compiled = lowered.compile({**dumping, **compiler_options})
        except Exception as error:
            raise Error(f"JAX cannot compile {getattr(function, '__name__', function)}: {error}") from error
        data, tree = jax.tree.flatten(jax.device_put([each for at, each in enumerate(args) if at not in fixed]))
        try:
            recording = open_dump(compiler_options.get("xla_dump_to", folder), *plain(data))
        except Error as error:
            hint = " JAX's persistent compilation cache may have answered." * bool(jax.config.jax_compilation_cache_dir)
            raise Error(f"{error}.{hint}") from error

    def prepare(inputs: Sequence[np.ndarray]) -> Callable[[], Any]:
        given = [
            jax.random.wrap_key_data(array, impl=jax.random.key_impl(like)) if is_key(like) else jax.device_put(array)
            for array, like in zip(inputs, data, strict=True)
        ]
        arguments = jax.tree.unflatten(tree, given)
        return lambda: jax.block_until_ready(compiled(*arguments))

    recording.machine_code = Origin("XLA's machine code", prepare, lambda result: dict(enumerate(plain(result))))
    return recording
