import runpy
from pathlib import Path

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "numpy_table.py"))


def test_the_docs_list_every_supported_function():
    """If this fails, run scripts/numpy_table.py. An older NumPy has fewer names, so only those are looked for."""
    page = SCRIPT["PAGE"].read_text(encoding="utf-8")
    assert [name for names in SCRIPT["rows"]().values() for name in names if f"`{name}`" not in page] == []
