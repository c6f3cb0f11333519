"""CUDA's driver, through the bindings that numba-cuda brings. Its error codes become exceptions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from passlab.core.errors import Error

LEGACY_STREAM = 1  # its handle in CUDA, and its number in `__cuda_array_interface__` and DLPack
OUT_OF_MEMORY = 2  # CUDA_ERROR_OUT_OF_MEMORY


class DriverError(Error):
    code = 0


class Driver:
    """Has each function of the bindings, which gives just its result."""

    def __init__(self, bindings: Any) -> None:
        self.bindings = bindings

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(self.bindings, name)

        def checked(*arguments: Any) -> Any:
            result = function(*arguments)
            if result[0]:
                error = DriverError(f"CUDA's {name} failed with {result[0].name}")
                error.code = int(result[0])
                raise error
            return result[-1]

        setattr(self, name, checked)
        return checked
