"""The `zhuge` command, as a user runs it."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

ZHUGE = str(Path(sys.executable).with_name("zhuge"))


def zhuge(*arguments, code=0):
    done = subprocess.run([ZHUGE, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return done.stderr if code else json.loads(done.stdout) if "--json" in arguments else done.stdout


@contextmanager
def daemon(*arguments):
    """`zhuge live`, logging to daemon.log, killed on the way out."""
    with Path("daemon.log").open("a") as log:
        process = subprocess.Popen([ZHUGE, "live", *map(str, arguments)], stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print(Path("daemon.log").read_text()[-3000:])


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return found
