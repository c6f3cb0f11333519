"""Random damage to a `.passlab` file, for the tests and for longer runs in benchmarks/debugger.py."""

import contextlib
import io
import json
import zipfile

import passlab as pl

JUNK = [None, -1, 0, 1, 2**70, 1.5, True, "", "add", "kernel", "nan", [0], [3], [-1], [[1]], {}, "f32", "tuple"]


def with_document(data, change):
    """The same archive, with `change` applied to its JSON document."""
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name == "recording.json":
                document = json.loads(content)
                change(document)
                content = json.dumps(document)
            new.writestr(name, content)
    return out.getvalue()


def damaged(data, random):
    if random.random() < 0.15:
        at = random.randrange(len(data))
        return data[:at] + random.choice([b"", random.randbytes(1) + data[at + 1 :], data[at + 9 :]])

    def change(document):
        rows = document["objects"]
        at = random.randrange(1, len(rows))
        holder = document if random.random() < 0.05 else rows[at]
        key = random.choice(list(holder) if holder is document else range(len(holder)))
        alike = [row[key] for row in rows[:at] if holder is not document and row[0] == holder[0] and len(row) > key]
        holder[key] = random.choice(random.choice([JUNK, alike or JUNK, alike or JUNK, [[random.randrange(at)]]]))

    return with_document(data, change)


def read_through(path):
    """Whether the file opens. Anything but a `pl.Error`, here or in using it, is a fault."""
    try:
        recording = pl.open(path)
    except pl.Error:
        return False
    for result in (recording, *recording.results.values()):
        str(result)
    for step in recording.steps:
        if step.changed:
            str(step), str(step.diff()), str(step.graph()), repr(step.rewrites), repr(step.declines)
    with contextlib.suppress(pl.Error):
        str(recording.blame())
    return True
