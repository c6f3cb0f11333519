"""Data on its way to the page: JSON, gzipped. Listings shrink about tenfold, and browsers unpack gzip natively."""

from __future__ import annotations

import gzip
import json
from typing import Any


def to_json(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"), allow_nan=False)


def pack(data: Any) -> bytes:
    return gzip.compress(to_json(data).encode(), compresslevel=4, mtime=0)
