import inspect
import sys

import real
import vectorbt_baseline as baseline
from shell import ZHUGE

import zhuge as zg
from zhuge.strategy.definition import find_strategy

from .timing import best, process, show

CROSS = {
    "long": "cross_above(ema(fast), ema(slow)) and rsi(14) < ceiling",
    "short": "cross_below(ema(fast), ema(slow)) and rsi(14) > 100 - ceiling",
    "exit_long": "cross_below(ema(fast), ema(slow))",
    "exit_short": "cross_above(ema(fast), ema(slow))",
    "stop": 0.01,
    "target": 0.02,
    "params": {"fast": 12, "slow": 26, "ceiling": 70},
}
TERMS = {"cash": baseline.CASH, "notional": baseline.NOTIONAL, "fee": baseline.FEE, "slippage": baseline.SLIPPAGE}
ENGINES = ("rust", "numba")


def one_backtest(label, candles):
    def ours():
        result = zg.backtest(zg.Strategy(**CROSS), candles, **TERMS)
        return result.stats, result.trades, result.equity

    theirs = min(best(lambda engine=engine: baseline.run(candles, [baseline.SINGLE], engine)) for engine in ENGINES)
    show(f"{label}, with stats and trades", best(ours), theirs)


def start_up():
    walk = (
        f"import numpy as np, pandas as pd\n{inspect.getsource(baseline.random_walk)}\ncandles = random_walk(10_000, 1)"
    )
    ours = f"{walk}\nimport zhuge as zg\nzg.backtest(zg.Strategy(**{CROSS}), candles, **{TERMS}).stats"
    theirs = f"{walk}\nimport sys; sys.path.insert(0, {str(real.SHARED / 'tools')!r}); import vectorbt_baseline as b"
    fastest = min(process(sys.executable, "-c", f"{theirs}\nb.run(candles, [b.SINGLE], {one!r})") for one in ENGINES)
    show("process start to a first result", process(sys.executable, "-c", ours), fastest)


def main():
    one_backtest("1M random bars", baseline.random_walk(1_000_000, 1))
    one_backtest("a year of real 5m bars", real.candles("SOL", "5m"))
    one_backtest("2,000 real bars", real.candles("ETH")[-2_000:])
    start_up()
    funded = zg.with_funding(real.candles(), real.funding())
    for name in ("trend", "breakout"):
        took = best(lambda name=name: zg.replay(find_strategy(name), funded, limits=zg.Limits(max_drawdown=1)).stats, 2)
        show(f"replay {name} on BTC 1h: {len(funded) / took:,.0f} bars a second", took)
    show("zhuge backtest trend, BTC 1h", process(ZHUGE, "backtest", "trend", real.path("candles/1h/BTC-USDT.parquet")))
    show("zhuge demo", process(ZHUGE, "demo"))
    show("zhuge status", process(ZHUGE, "status"), process(sys.executable, "-c", "import pandas"), "import pandas")
