"""Small markets written by hand, and random ones for properties."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

import zhuge as zg

FREE = {"fee": 0, "slippage": 0}
NO_LIMITS = zg.Limits(
    max_daily_loss=1,
    max_drawdown=1,
    cooldown_minutes=0,
    max_trade_risk=1,
    max_open_risk=1,
    max_margin_share=1,
    max_symbol_exposure=1000,
    max_leverage=125,
    max_entries_per_day=10**6,
)


def bars(*rows, freq="h", **columns):
    """Each row is (open, high, low, close), or one price for a flat bar. Short columns are padded with zeros."""
    table = [row if isinstance(row, tuple) else (row,) * 4 for row in rows]
    index = pd.date_range("2024-01-01", periods=len(rows), freq=freq, tz="UTC", name="time")
    padded = {name: [*values, *[0] * (len(rows) - len(values))] for name, values in columns.items()}
    return pd.DataFrame(table, index, ["open", "high", "low", "close"], dtype=float).assign(**padded)


def wild(seed, count=300, swing=0.01):
    """Candles with gaps, crashes, heavy funding and four columns of random signals."""
    rng = np.random.default_rng(seed)
    gap, body = rng.normal(0, swing, (2, count)) * np.where(rng.random((2, count)) < 0.03, 15, [[0.1], [1]])
    close = 100 * np.exp(np.cumsum(gap + body))
    opens, wicks = close / np.exp(body), 1 + abs(rng.normal(0, swing, (2, count)))
    rows = np.column_stack([opens, np.maximum(opens, close) * wicks[0], np.minimum(opens, close) / wicks[1], close])
    signals = {name: rng.random(count) < 0.12 for name in "abcd"}
    funding = rng.normal(0, 0.003, count) * (np.arange(count) % 8 == 0)
    return bars(*map(tuple, rows), volume=rng.lognormal(size=count), funding=funding, **signals)


seeds = st.integers(0, 10**6)
strategies = st.builds(
    zg.Strategy,
    long=st.sampled_from(["a", "cross_above(ema(3), sma(8))", "not rsi(5) > 40"]),
    short=st.sampled_from([None, "b", "close < min(5, of=low)[1]"]),
    exit_long=st.sampled_from([None, "c"]),
    exit_short=st.sampled_from([None, "d"]),
    stop=st.sampled_from([0.01, 0.05, "min(3, of=atr(5) / close) / 4"]),
    target=st.sampled_from([None, 0.02, "atr(7) / close"]),
    trail=st.sampled_from([None, 0.015]),
    max_bars=st.sampled_from([None, 1, 6]),
)


def assert_same_trades(one, other):
    pd.testing.assert_frame_equal(one.reset_index(drop=True), other.reset_index(drop=True), rtol=1e-8, atol=1e-7)
