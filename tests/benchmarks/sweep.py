import inspect
import itertools
import os
import subprocess
import sys
import tempfile
from functools import cache

import numpy as np
import real
import talib
import vectorbt as vbt
import vectorbt_baseline as baseline
from shell import ZHUGE

import zhuge as zg
from zhuge.research.ledger import scratch_ledger
from zhuge.strategy import language

from .backtest import CROSS, ENGINES, TERMS
from .timing import best, once, process, show

lag = baseline._lag


def ours(fields, candles, sets, workers=1):
    """Each run starts from an empty ledger and no remembered rule."""
    language._remembered.cache_clear()
    with scratch_ledger():
        return zg.sweep(zg.Strategy(**fields), candles, sets, workers=workers, progress=False, **TERMS).table


def tuned(signals_of):
    """The baseline's way of calling vectorbt, for another rule: each indicator once, metrics from order records."""

    def run(candles, sets, engine):
        opens, high, low, close = (candles[name].to_numpy() for name in ("open", "high", "low", "close"))
        bar, signals = candles.index[1] - candles.index[0], signals_of(high, low, close)
        for one in sets:
            portfolio = vbt.Portfolio.from_signals(
                close, *signals(one), price=opens, open=opens, high=high, low=low,
                size=baseline.NOTIONAL, size_type="value", init_cash=baseline.CASH,
                fees=baseline.FEE, slippage=baseline.SLIPPAGE, sl_stop=one["stop"], tp_stop=one["target"],
                stop_entry_price="fillprice", stop_exit_price="stopmarket", upon_opposite_entry="reverse",
                freq=bar, engine=engine, max_orders=len(close) // 2,
            )  # fmt: skip
            baseline._metrics(portfolio.order_records, close, 105_120)

    return run


def grid(**axes):
    sets = [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]
    return [one | {"target": 2 * one["stop"]} for one in sets]


CHANNEL = {
    "long": "close > highest(enter)[1]",
    "short": "close < lowest(enter)[1]",
    "exit_long": "close < lowest(leave)[1]",
    "exit_short": "close > highest(leave)[1]",
    "stop": 0.01,
    "params": {"enter": 50, "leave": 20},
}


def channel(high, low, close):
    up = cache(lambda n: lag(close > np.roll(talib.MAX(high, n), 1)))
    down = cache(lambda n: lag(close < np.roll(talib.MIN(low, n), 1)))
    return lambda one: (up(one["enter"]), down(one["leave"]), down(one["enter"]), up(one["leave"]))


BANDS = {
    "long": "close < bb_lower(n, k, k) and rsi(14) < level",
    "short": "close > bb_upper(n, k, k) and rsi(14) > 100 - level",
    "exit_long": "close > sma(n)",
    "exit_short": "close < sma(n)",
    "stop": 0.01,
    "params": {"n": 20, "k": 2.0, "level": 30},
}


def bands(high, low, close):
    rsi = talib.RSI(close, 14)
    levels = cache(lambda level: (lag(rsi < level), lag(rsi > 100 - level)))

    @cache
    def touches(n, k):
        upper, middle, lower = talib.BBANDS(close, n, k, k)
        return lag(close < lower), lag(close > middle), lag(close > upper), lag(close < middle)

    def signals(one):
        (under, above, over, below), (weak, strong) = touches(one["n"], one["k"]), levels(one["level"])
        return under & weak, above, over & strong, below

    return signals


def compare(label, fields, candles, sets, theirs=baseline.run):
    engine = min(ENGINES, key=lambda engine: best(lambda: theirs(candles, sets[::50], engine), 1))
    took = best(lambda: ours(fields, candles, sets), 3)
    show(label, took, once(lambda: theirs(candles, sets, engine)))


GROWTH = """
import time
import numpy as np, pandas as pd, zhuge as zg
{walk}
candles, strategy = random_walk({bars}, 1), zg.Strategy(**{fields})
sets = [one | dict(stop=one["stop"] + n * 1e-4) for n in range({copies}) for one in {grid}]
zg.sweep(strategy, candles[:1000], sets[:2])
open("/proc/self/clear_refs", "w").write("5")
def memory(kind): return int(next(row for row in open("/proc/self/status") if row.startswith(kind)).split()[1]) / 1024
before, start = memory("VmRSS"), time.perf_counter()
zg.sweep(strategy, candles, sets, workers={workers}, progress=False, **{terms}).table
print(time.perf_counter() - start, memory("VmHWM") - before)
"""


def growth(bars, copies, workers):
    given = {"fields": CROSS, "grid": baseline.GRID, "terms": TERMS, "walk": inspect.getsource(baseline.random_walk)}
    with tempfile.TemporaryDirectory() as home:
        code = GROWTH.format(bars=bars, copies=copies, workers=workers, **given)
        done = subprocess.run(
            [sys.executable],
            input=code,
            env=os.environ | {"ZHUGE_HOME": home},
            text=True,
            capture_output=True,
            check=True,
        )
    seconds, megabytes = map(float, done.stdout.split())
    show(f"{copies * 1000:,} sets, {bars:,} bars, {workers} core(s): +{megabytes:.0f} MB", seconds)


def main():
    walk, sol, stops = baseline.random_walk(100_000, 1), real.candles("SOL", "5m"), (0.005, 0.01, 0.015, 0.02)
    compare("1,000 sets on 100k random bars, one core", CROSS, walk, baseline.GRID)
    turns = [[once(lambda n=n: ours(CROSS, walk, baseline.GRID, n)) for n in (2, 1)] for _ in range(7)]
    show("the same on two cores, timed in turns", *np.median(turns, axis=0), "one core")
    compare("the same on a year of real 5m bars", CROSS, sol, baseline.GRID)
    compare(
        "channel breakouts",
        CHANNEL,
        sol,
        grid(enter=range(50, 300, 10), leave=range(10, 60, 5), stop=stops),
        tuned(channel),
    )
    compare(
        "Bollinger reversion",
        BANDS,
        sol,
        grid(n=range(20, 120, 10), k=(1.5, 1.75, 2, 2.25, 2.5), level=range(25, 50, 5), stop=stops),
        tuned(bands),
    )
    compare(
        "1,000 sets that share no pair of averages",
        CROSS,
        walk,
        grid(fast=range(5, 30), slow=range(30, 150, 3), ceiling=[70], stop=[0.01]),
    )
    compare(
        "1,000 sets that share no average at all",
        CROSS,
        walk,
        [baseline.SINGLE | {"fast": 5 + n, "slow": 1005 + n} for n in range(1000)],
    )
    compare("50 sets on 2,000 real bars", CROSS, real.candles("ETH")[-2_000:], baseline.GRID[::20])
    for size in ((100_000, 1, 1), (100_000, 1, 2), (100_000, 10, 1), (1_000_000, 1, 1)):
        growth(*size)
    show(
        "zhuge sweep trend, 343 sets on BTC 1h",
        process(ZHUGE, "sweep", "trend", real.path("candles/1h/BTC-USDT.parquet")),
    )
