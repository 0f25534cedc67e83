"""The example notebook, in a real kernel."""

from pathlib import Path

import nbformat
import pytest

NOTEBOOK = Path(__file__).parents[1] / "examples/tour.ipynb"


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_it_is_stored_without_outputs():
    notebook = nbformat.read(NOTEBOOK, 4)
    nbformat.validate(notebook)
    assert {(len(cell.outputs), cell.execution_count) for cell in code_cells(notebook)} == {(0, None)}


@pytest.mark.slow
def test_it_runs_without_noise_and_shows_tables_and_plots(tmp_path, monkeypatch):
    from nbclient import NotebookClient

    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    notebook = nbformat.read(NOTEBOOK, 4)
    client = NotebookClient(notebook, timeout=600, startup_timeout=300, resources={"metadata": {"path": tmp_path}})
    client.create_kernel_manager().ip = "127.0.0.1"
    client.execute()
    nbformat.write(notebook, tmp_path / "executed.ipynb")

    outputs = {cell.source.splitlines()[-1]: cell.outputs for cell in code_cells(notebook)}
    printed = [each.text for cell in outputs.values() for each in cell if each.output_type == "stream"]
    assert [text for text in printed if "tqdm" not in text] == []  # Importing tqdm warns if ipywidgets is missing.
    html = {line: cell[-1].data.get("text/html", "") for line, cell in outputs.items()}
    assert "The hypothesis alone gives the label away" in html["audit"] and "<img" in html["audit"]
    assert 'alt="The training loss and the validation scores"' in html["run"]
    assert "Supported claims:" in list(html.values())[-1]
    assert sum("<table" in each for each in html.values()) == len(html) - 1
