"""Debian's Chromium under Playwright, unable to reach anything but loopback."""

import os
import shutil
import socket
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlparse

import pytest
from playwright.sync_api import sync_playwright
from shell import ZHUGE, eventually

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--disable-component-update"),
    *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
]


@contextmanager
def page(width=1280, height=1400):
    """A page that lists, in `outside`, what it tried to fetch from elsewhere, and in `faults` its script errors."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        opened = browser.new_page(viewport={"width": width, "height": height}, timezone_id="Asia/Shanghai")
        opened.outside, opened.faults = [], []
        opened.on(
            "request", lambda one: urlparse(one.url).hostname in (None, "127.0.0.1") or opened.outside.append(one.url)
        )
        opened.on("pageerror", lambda error: opened.faults.append(str(error)))
        opened.set_default_timeout(120_000)
        yield opened
        browser.close()


@contextmanager
def jupyterlab():
    """`zhuge lab` in the working folder, and its address."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = [
        *("--no-browser", "--ip=127.0.0.1", f"--port={port}", "--IdentityProvider.token=test"),
        *("--LabApp.expose_app_in_browser=True", "--LabApp.news_url=", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        *(["--allow-root"] if os.geteuid() == 0 else []),
    ]
    folders = {f"JUPYTER_{name}_DIR": str(Path(".jupyter", name).absolute()) for name in ("CONFIG", "DATA", "RUNTIME")}

    def answers():
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/api", timeout=2)

    with Path("lab.log").open("w") as log:
        server = subprocess.Popen([ZHUGE, "lab", *options], stderr=log, env=os.environ | folders)
    try:
        eventually(answers)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait(30)


def run_all(opened, address):
    opened.goto(address)
    opened.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )
    opened.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
