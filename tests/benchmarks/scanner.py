import numpy as np
import pandas as pd
import real
import talib
from talib import abstract

import zhuge as zg

from .timing import best, show

RULES = ["rsi(14)", "ema(50)", "atr(14)", "macd_hist()", "bb_upper(20)"]


def on_series(frame):
    close = frame["close"]
    found = talib.RSI(close, 14), talib.EMA(close, 50), talib.ATR(frame["high"], frame["low"], close, 14)
    return [series.iloc[-1] for series in (*found, talib.MACD(close)[2], talib.BBANDS(close, 20)[0])]


def on_frame(frame):
    found = abstract.RSI(frame, 14), abstract.EMA(frame, 50), abstract.ATR(frame, 14)
    return [
        series.iloc[-1]
        for series in (*found, abstract.MACD(frame)["macdhist"], abstract.BBANDS(frame, 20)["upperband"])
    ]


def universe(symbols, bars):
    """Stretches of real candles, moved onto one calendar."""
    coins, index = (
        [real.candles(coin) for coin in ("BTC", "ETH", "DOGE")],
        pd.date_range("2025", periods=bars, freq="h", tz="UTC"),
    )
    return {f"C{n}": coins[n % 3][20 * n :][:bars].set_axis(index.copy(deep=True)).copy() for n in range(symbols)}


def compare(label, frames):
    def ours():
        return zg.scan(rank=RULES[0], show=RULES, candles=frames)

    np.testing.assert_allclose(ours().loc[list(frames), RULES], [on_series(frame) for frame in frames.values()])
    theirs = min(best(lambda way=way: [way(frame) for frame in frames.values()], 15) for way in (on_series, on_frame))
    show(label, best(ours, 15), theirs, "TA-Lib on DataFrames")


def main():
    frames = universe(540, 500)
    compare("five indicators, 540 symbols of 500 bars", frames)
    compare(
        "the same with 27 young markets",
        {name: frame[n // 2 * (n % 20 == 1) :] for n, (name, frame) in enumerate(frames.items())},
    )
    compare("50 symbols of 200 bars", universe(50, 200))
