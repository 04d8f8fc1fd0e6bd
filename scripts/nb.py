"""Edit the notebooks from a shell, and export them.

open NOTEBOOK...   write a plain-text draft of each to .drafts/
save NOTEBOOK...   fold each draft back, export that notebook and delete the draft
build              format, clean and export every notebook
check              fail if a build would change anything
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import jupytext
from jupytext.combine import combine_inputs_with_outputs
from nbdev.clean import clean_nb
from nbdev.export import nb_export

ROOT = Path(__file__).resolve().parents[1]
KERNEL = {"display_name": "python3", "language": "python", "name": "python3"}
BUILT = ("nbs", "runner", "zhuge")


def ruff(command: str, *arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "ruff", command, "--quiet", *arguments], check=True)


def draft_of(notebook: Path) -> tuple[Path, Path]:
    """The draft, and a copy of the notebook as it stood when the draft was opened."""
    base = ROOT / ".drafts" / notebook.relative_to(ROOT)
    return base.with_suffix(".py"), base.with_suffix(".opened")


def open_draft(notebook: Path) -> None:
    draft, opened = draft_of(notebook)
    if draft.exists():
        sys.exit(f"{draft} is already open: save or delete it first")
    draft.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(notebook, opened)
    jupytext.write(jupytext.read(notebook), draft, fmt={"format_name": "percent", "notebook_metadata_filter": "-all"})


def save_draft(notebook: Path) -> None:
    draft, opened = draft_of(notebook)
    edited = jupytext.read(draft, fmt="py:percent")
    if notebook.exists():
        if not opened.exists() or opened.read_bytes() != notebook.read_bytes():
            sys.exit(f"{notebook} changed since its draft was opened: nothing was saved")
        edited = combine_inputs_with_outputs(edited, jupytext.read(notebook))  # keeps the cell ids
    edited.metadata = {"kernelspec": KERNEL}
    notebook.parent.mkdir(parents=True, exist_ok=True)
    jupytext.write(edited, notebook)
    export([notebook])
    draft.unlink()
    opened.unlink(missing_ok=True)


def clean(notebook: Path) -> None:
    """Drop outputs and all metadata but tags, which papermill needs."""
    content = json.loads(notebook.read_bytes())
    for cell in content["cells"]:
        cell.get("outputs", []).clear()
    clean_nb(content, allowed_cell_metadata_keys=["tags"])
    notebook.write_text(json.dumps(content, indent=1, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8")


def export(notebooks: list[Path]) -> None:
    ruff("check", "--select", "I", "--fix", *notebooks)
    ruff("format", *notebooks)
    modules = []
    for notebook in notebooks:
        clean(notebook)
        if notebook.is_relative_to(ROOT / "nbs/lib"):
            nb_export(str(notebook), str(ROOT / "zhuge"))
            modules.append(ROOT / "zhuge" / notebook.relative_to(ROOT / "nbs/lib").with_suffix(".py"))
            (modules[-1].parent / "__init__.py").touch()
    if modules:
        ruff("format", *modules)


def build() -> None:
    for module in (ROOT / "zhuge").rglob("*.py"):
        module.unlink()
    export([path for path in built_files(ROOT) if path.suffix == ".ipynb"])


def built_files(root: Path) -> list[Path]:
    paths = (path for folder in BUILT for path in (root / folder).rglob("*") if path.suffix in (".py", ".ipynb"))
    return sorted(path for path in paths if ".ipynb_checkpoints" not in path.parts and path.name != "_modidx.py")


def check() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch)
        for folder in (*BUILT, "scripts"):
            shutil.copytree(ROOT / folder, copy / folder)
        shutil.copy(ROOT / "pyproject.toml", copy)
        subprocess.run([sys.executable, "scripts/nb.py", "build"], cwd=copy, check=True)
        ours, fresh = ({(p.relative_to(root), p.read_bytes()) for p in built_files(root)} for root in (ROOT, copy))
    if drifted := sorted({str(path) for path, _ in ours ^ fresh}):
        sys.exit("Out of step with the notebooks; run `make build`:\n  " + "\n  ".join(drifted))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["build"]:
            build()
        case ["check"]:
            check()
        case ["open" | "save" as command, *names] if names:
            for name in names:
                (open_draft if command == "open" else save_draft)(Path(name).resolve())
        case _:
            sys.exit(__doc__)
