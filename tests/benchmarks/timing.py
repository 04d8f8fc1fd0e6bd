import subprocess
import time


def best(work, repeats=5):
    """The least of several timings in seconds, after one run to warm up."""
    work()
    return min(once(work) for _ in range(repeats))


def once(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def process(*command):
    return best(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL), 3)


def show(label, ours, theirs=None, peer="vectorbt"):
    against = f"{peer} {theirs * 1e3:,.1f} ms: {theirs / ours:.1f}x" if theirs else ""
    print(f"  {label:<54}{ours * 1e3:>10,.1f} ms   {against}", flush=True)
