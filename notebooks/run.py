"""Executes the notebooks, and fails on any error or untrusted result."""

import argparse
import base64
import io
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image


def executed(path: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    # Files that a notebook writes stay out of the checkout.
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, timeout=900, record_timing=False).execute(cwd=folder)
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            if "InferenceWarning" in output.get("text", ""):
                raise SystemExit(f"{path.name}: {output.text}")
    return notebook


def tidy(notebook: nbformat.NotebookNode) -> None:
    """Drops the error stream, which holds progress bars and local paths, and shrinks figures."""
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        for data in (output.data for output in cell.outputs if "data" in output):
            if "image/png" in data:
                data["image/png"] = in_few_colours(data["image/png"])


def in_few_colours(encoded: str) -> str:
    image, smaller = Image.open(io.BytesIO(base64.b64decode(encoded))), io.BytesIO()
    image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
        smaller, "png", optimize=True
    )
    return base64.b64encode(smaller.getvalue()).decode()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="left out, all of them")
    parser.add_argument("--write", action="store_true", help="store the outputs in the notebooks")
    arguments = parser.parse_args()
    for path in arguments.notebooks or sorted(Path(__file__).parent.glob("*.ipynb")):
        notebook = executed(path)
        if arguments.write:
            tidy(notebook)
            nbformat.write(notebook, path)
        print(f"{path.name} ran")
