"""Install passlab from a wheel, an sdist and a git URL, each in a new environment, and run the tour there.

    python scripts/check_packaging.py [wheel] [sdist] [git] [--python 3.13] [--lowest]

It needs `uv` and a package index. The git URL gives the last commit, and the others give the files as they stand.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

ROOT = Path(__file__).resolve().parents[1]
KINDS = ("wheel", "sdist", "git")

TOUR = """
import sys
from pathlib import Path

import nbclient, nbformat, numpy as np, passlab as pl
from passlab.cli.commands import copy_notebooks

assert Path(pl.__file__).is_relative_to(sys.prefix), pl.__file__
tour = nbformat.read(copy_notebooks(Path("notebooks")) / "tour.ipynb", as_version=4)
nbclient.execute(tour, timeout=600)
shown = {kind for cell in tour.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())}
assert "application/vnd.jupyter.widget-view+json" in shown, shown
assert "const modules" in pl.debug(np.exp, np.ones(3)).to_html("page.html").read_text(encoding="utf-8")
print("the tour ran on Python", sys.version.split()[0], "with NumPy", np.__version__)
"""


def uv(*arguments: str | Path) -> None:
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


def requirement(kind: str, folder: Path) -> str:
    if kind == "git":
        return f"passlab @ git+{ROOT.as_uri()}"
    uv("build", f"--{kind}", "--out-dir", folder / "dist", ROOT)
    return str(next((folder / "dist").glob("passlab-*")))


def check(kind: str, python: str, lowest: bool, folder: Path) -> None:
    environment = folder / "environment"
    commands = environment / ("Scripts" if os.name == "nt" else "bin")
    uv("venv", "--python", python, environment)
    if lowest:  # those of a built package do not count as direct, so they go in first
        uv("pip", "install", "--python", environment, "--resolution", "lowest-direct", "-r", ROOT / "pyproject.toml")
    uv("pip", "install", "--python", environment, requirement(kind, folder))
    subprocess.run([commands / "passlab", "--help"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    print(f"{kind}: ", end="", flush=True)
    subprocess.run([commands / "python", "-I", "-c", TOUR], cwd=folder, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=KINDS, help=f"any of {', '.join(KINDS)} (default: all)")
    parser.add_argument("--python", default=sys.executable, help="a version or a path (default: this one)")
    parser.add_argument("--lowest", action="store_true", help="use the oldest allowed version of each dependency")
    args = parser.parse_args()
    for kind in set(args.kinds).difference(KINDS):
        parser.error(f"{kind} is not one of {', '.join(KINDS)}")
    for kind in args.kinds:
        with tempfile.TemporaryDirectory(prefix="passlab-packaging-") as folder:
            check(kind, args.python, args.lowest, Path(folder))


if __name__ == "__main__":
    main()
