import re
import subprocess
import sys
import tomllib

import pytest
from real import ROOT


def test_every_package_and_data_file_is_in_the_wheel():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = set()
    for package, folder in config["package-dir"].items():
        for path in (ROOT / folder).rglob("__init__.py"):
            found.add(".".join([package, *path.parent.relative_to(ROOT / folder).parts]))
        data = {path for pattern in config["package-data"].get(package, []) for path in (ROOT / folder).glob(pattern)}
        assert {path for path in (ROOT / folder).rglob("*") if path.suffix in (".toml", ".ipynb", ".md")} <= data
    assert found == set(config["packages"])


def test_the_socket_guard_reaches_child_processes():
    code = "import sys; sys.audit('socket.getaddrinfo', 'example.invalid', 80, 0, 0, 0)"  # the event alone: no look-up
    assert "loopback only" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


PAGES = [
    page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_in_the_docs_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
    done = subprocess.run([sys.executable, "-c", "\n".join(blocks)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
