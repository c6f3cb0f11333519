"""Any text gives a module that prints and reads back, or an error with a line and a column.

`python tests/text/test_plir_fuzz.py SECONDS` goes on for longer.
"""

import inspect
import itertools
import random
import re
import sys
import time
from pathlib import Path

import pytest

import passlab as pl
from passlab.core.op import OPS

SAMPLES = [path.read_text(encoding="utf-8") for path in sorted((Path(__file__).parent / "samples").glob("*.plir"))]
WORD = re.compile(r"[\w.]+|\s+|.")
WORDS = sorted({word for sample in SAMPLES for word in WORD.findall(sample)})
AWKWARD = [
    "0",
    "-1",
    "99999999999",
    "9" * 5000,
    "1e999",
    "nan:0x1",
    "&a",
    "\\",
    "\0",
    "é",
    "٣",
    "...",
    "()",
    '""',
    "[[",
    "$0",
]
VALUES = [
    *(
        "0",
        "1",
        "2",
        "-1",
        "999999999999",
        "0.5",
        "nan",
        "None",
        "True",
        '"NHWC"',
        '"clip"',
        "f32",
        "i8",
        "add",
        "argmax",
    ),
    *(
        "()",
        "(0,)",
        "(1, 1)",
        "(2, 2)",
        "(999999999, 3)",
        "((0, 0), (1, 1))",
        "[i]",
        "f32[2]",
        "i8[2](1)",
        'opaque("f")',
    ),
]
TYPES = [
    "f32[]",
    "f32[4]",
    "f32[2,4]",
    "f32[1,4,4,4]",
    "f16[1,99999999,2,2]",
    "i64[4]",
    "bool[]",
    "c64[4]",
    "i8<0.5, 1>[4]",
]


def damaged_sample(chance):
    text = chance.choice(SAMPLES)
    pieces = WORD.findall(text) if chance.random() < 0.8 else text.splitlines(keepends=True)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(pieces))
        new = chance.choice(chance.choice([WORDS, AWKWARD, VALUES, pieces]))
        pieces[at : at + chance.randint(0, 2)] = chance.choice([[new], [new], []])
    return "".join(pieces[: chance.choice([None] * 9 + [at])])


def random_call(chance):
    """Well formed, so that it reaches the op's type rule with attributes of the right names and any kind."""
    op = OPS[chance.choice(sorted(OPS))]
    parameters = inspect.signature(op.expansion or op.infer).parameters.values()
    keys = [
        each.name for each in parameters if each.kind is each.KEYWORD_ONLY and each.name not in ("types", "regions")
    ]
    operands = [f"%{chance.choice('aab')}" for each in parameters if each.kind is not each.KEYWORD_ONLY]
    attributes = [f"{key}={chance.choice(VALUES)}" for key in keys if key not in op.defaults or chance.random() < 0.4]
    inputs = "".join(f"%{name} = parameter : {chance.choice(TYPES)}\n" for name in "ab")
    stated = f" : {chance.choice(TYPES)}" if op.declared else ""
    return f"{inputs}%r = {op.name}({', '.join(operands + attributes)}){stated}\nreturn %r"


def is_accepted(text):
    try:
        printed = str(pl.parse(text))
    except (pl.ParseError, pl.VerifyError) as error:
        assert re.match(r"line \d+, column \d+: ", str(error)), text
        return False
    assert str(pl.parse(printed)) == printed, text
    return True


@pytest.mark.parametrize("make", [damaged_sample, random_call])
def test_no_text_gives_another_exception(make):
    assert {is_accepted(make(random.Random(seed))) for seed in range(2000)} == {True, False}


if __name__ == "__main__":
    deadline, slowest = time.monotonic() + float(sys.argv[1]), (0.0, "")
    for seed in itertools.count():
        text, start = (damaged_sample, random_call)[seed % 2](random.Random(seed)), time.monotonic()
        is_accepted(text)
        slowest = max(slowest, (time.monotonic() - start, text))
        if start > deadline:
            break
    print(f"{seed} texts, with no fault. The slowest took {slowest[0]:.2f} s:\n{slowest[1][:1000]}")
