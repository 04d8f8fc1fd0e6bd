import asyncio
import statistics
import tempfile

import real
import vectorbt_baseline as baseline
from shell import ZHUGE

import zhuge as zg
from zhuge.strategy.definition import find_strategy

from .timing import best, once, process, show


async def moves(label, explorer, name, values):
    """Under a running loop, as in a kernel: the move and its redraw, then the verdict that follows it."""
    control, moved, judged = explorer.controls[name], [], []
    for value in values:
        moved.append(once(lambda value=value: setattr(control, "value", value)))
        judged.append(once(explorer.judge))
    show(f"{label}: slider and redraw (worst {max(moved) * 1e3:.0f} ms)", statistics.median(moved))
    show("  the verdict that follows", statistics.median(judged))


def main():
    trend, candles = find_strategy("trend"), zg.with_funding(real.candles(), real.funding())[-50_000:]
    asyncio.run(moves("50,000 real bars", zg.explore(trend, candles), "fast", range(8, 20)))
    asyncio.run(moves("the same, pullback", zg.explore(find_strategy("pullback"), candles), "level", range(31, 43)))
    result = zg.backtest(trend, million := baseline.random_walk(1_000_000, 1))
    show(f"a 1M-bar chart: {len(result.plot().to_json()) / 1e6:.2f} MB of data", best(result.plot))
    explorer = zg.explore(trend, million)
    asyncio.run(moves(f"1M bars, {len(explorer.chart.figure.spec) / 1e6:.2f} MB", explorer, "fast", range(8, 12)))
    with tempfile.TemporaryDirectory() as folder:
        zg.demo(90, home=f"{folder}/home")
        show("a look by the monitor, 90 days of history", best(zg.monitor(f"{folder}/home").refresh))
        for name, *given in (
            ("backtest",),
            ("daily", "-p", "home", f"{folder}/home"),
            ("drift", "-p", "home", f"{folder}/home"),
        ):
            show(f"zhuge report {name}", process(ZHUGE, "report", name, *given, "--out", f"{folder}/r.html"))
