"""The example notebook is stored without outputs, and runs in a real kernel."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[2] / "examples" / "defences_against_a_new_attack.ipynb"
CHECKS = """
found = sweep.to_frame().set_index("variant")
assert list(found.index) == ["none", "signs", "DP-SGD"] and not sweep.failed
assert found.verdict["none"] == "leaks" and found.score["DP-SGD"] < found.score["none"]
assert found.epsilon["DP-SGD"] <= 2 and found.epsilon.isna()["signs"]
assert found.utility.nunique() == 3
"""


def test_the_notebook_is_stored_without_outputs():
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.statistical
def test_the_notebook_ends_in_a_table_of_defences(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # A kernel that the user has installed under this name may be another Python's.
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(CHECKS))
    NotebookClient(notebook, timeout=None, startup_timeout=600).execute(cwd=tmp_path)
    (shown,) = (cell.outputs[-1] for cell in notebook.cells if cell.source.endswith("\nsweep"))
    table = shown.data["text/html"]
    assert all(f">{text}</td>" in table for text in ("signs", "DP-SGD", "Robustness"))
