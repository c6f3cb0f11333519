"""Every notebook runs from top to bottom in a fresh kernel."""

import importlib.util
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def skip_without(modules=(), downloads=()):
    """A notebook's metadata lists the optional packages that it imports, and the files that it takes from the Hub."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed")
    for repository, file in downloads:
        try:
            importlib.import_module("huggingface_hub").hf_hub_download(repository, file)
        except OSError as error:
            pytest.skip(f"cannot download {repository}: {type(error).__name__}")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells), "notebooks are stored without outputs"
    skip_without(**notebook.metadata.get("passlab", {}))
    client = NotebookClient(
        notebook, timeout=300, kernel_name="python3", resources={"metadata": {"path": str(tmp_path)}}
    )
    client.execute()
    assert any(cell.get("outputs") for cell in notebook.cells)
