"""A wheel built from the sdist holds all that an installed passlab reads. scripts/check_packaging.py installs them."""

import tarfile
import zipfile
from pathlib import Path

import pytest

backend = pytest.importorskip("hatchling.build")

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_the_package_with_its_javascript_and_the_notebooks(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with tarfile.open(tmp_path / backend.build_sdist(str(tmp_path))) as sdist:
        sdist.extractall(tmp_path / "unpacked", filter="data")
    monkeypatch.chdir(next((tmp_path / "unpacked").iterdir()))
    with zipfile.ZipFile(tmp_path / backend.build_wheel(str(tmp_path))) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}

    code = [path for suffix in ("py", "js", "css", "html") for path in (ROOT / "passlab").rglob(f"*.{suffix}")]
    wanted = {path.relative_to(ROOT).as_posix() for path in code}
    wanted |= {f"passlab/notebooks/{path.name}" for path in (ROOT / "notebooks").glob("*.ipynb")}
    assert {"passlab/viz/js/widget.js", "passlab/notebooks/tour.ipynb"} <= wanted
    assert held == wanted
