"""Damage the sample texts at random. Run this file with a number of seconds to fuzz the reader for that long."""

import random
import re
import sys
import time
from pathlib import Path

import passlab as pl
from passlab.frontends.hlo import from_text
from passlab.frontends.hlo.opcodes import OPCODES

SAMPLES = [path.read_text(encoding="utf-8") for path in sorted((Path(__file__).parent / "samples").glob("*.hlo"))]
WORDS = [
    "-1",
    "0",
    "1",
    "2",
    "3",
    "33",
    "4096",
    "99999999999",
    "9" * 30,
    "nan",
    "pred",
    "c64",
    "bf16",
    "u64",
    "s4",
    "f8e5m2",
]
SYMBOLS = [*'(){}[],="%\n', "/*", "//", "...", "ROOT ", "ENTRY ", "token[]", "()", "\0", "é", "<=", "?", "x", "_"]


def damaged(seed, samples=SAMPLES):
    chance = random.Random(seed)
    parts = re.findall(r"[a-z][a-z0-9-]+|\d+|\s+|.", chance.choice(samples))
    for _ in range(chance.choice((1, 1, 2, 4))):
        kind = chance.random()
        wanted = str.isdigit if kind < 0.4 else OPCODES.__contains__ if kind < 0.55 else str.strip
        at = chance.choice([at for at, part in enumerate(parts) if wanted(part)] or [0])
        others = WORDS if kind < 0.4 else list(OPCODES) if kind < 0.55 else parts if kind < 0.7 else SYMBOLS + WORDS
        parts[at : at + chance.choice((1, 1, 1, 0, 5))] = [chance.choice(others)] * (kind < 0.95)
    return "".join(parts)


def read_or_refuse(text):
    """A module that verifies, or an error with a place."""
    try:
        module = from_text(text)
    except pl.Error as error:
        assert 1 <= error.line <= text.count("\n") + 1 and error.column >= 1, error
        return error
    pl.verify(module)
    return module


if __name__ == "__main__":
    end, extra = (
        time.monotonic() + float(sys.argv[1]),
        [Path(file).read_text(encoding="utf-8") for file in sys.argv[2:]],
    )
    seed, slowest = 0, (0.0, 0)
    while time.monotonic() < end:
        seed, start = seed + 1, time.process_time()
        try:
            read_or_refuse(damaged(seed, SAMPLES + extra))
        except Exception as error:
            print(f"seed {seed}: {error!r:.300}")
        slowest = max(slowest, (time.process_time() - start, seed))
    print(f"{seed:,} texts; the slowest took {slowest[0]:.2f} s (seed {slowest[1]})")
