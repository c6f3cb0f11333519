"""Write a file whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from passlab.core.errors import Error


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """An open file, which becomes `path` only if the block ends well. A pipe or a device is written as it is."""
    path = Path(path)
    try:
        with (
            path.open("wb")
            if path.exists() and not path.is_file()
            else _replacing(Path(os.path.realpath(path))) as file
        ):
            yield file
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".passlab-{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
