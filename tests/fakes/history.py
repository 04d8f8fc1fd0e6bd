"""Made-up history for a fake venue to serve, and ways to compare what came back with it."""

import numpy as np
import pandas as pd

from .venues import milliseconds
from .wire import HOUR


def index(start, end, step):
    return pd.DatetimeIndex(np.arange(start, end, step).astype("datetime64[ms]"), tz="UTC", name="time")


def synthetic(start, end, step=HOUR):
    times, random = index(start, end, step), np.random.default_rng(7)
    path = (100 * np.exp(random.normal(0, 0.005, len(times) + 1).cumsum())).round(2)
    opens, closes = path[:-1], path[1:]
    high, low = np.maximum(opens, closes) + 0.25, np.minimum(opens, closes) - 0.25
    volume = random.integers(1, 5000, len(times)) / 10
    return pd.DataFrame({"open": opens, "high": high, "low": low, "close": closes, "volume": volume}, times)


def rising(start, end, step, name, unit=1.0):
    """A series in which no two values are alike."""
    times = index(start, end, step)
    return pd.Series(np.arange(1, len(times) + 1) * unit, times, name=name)


def between(data, start, end):
    times = milliseconds(data.index)
    return data[(start <= times) & (times < end)]


def assert_same(found, expected):
    check = pd.testing.assert_frame_equal if found.ndim == 2 else pd.testing.assert_series_equal
    check(*(data.set_axis(data.index.as_unit("ms")) for data in (found, expected)), check_freq=False, rtol=1e-12)


def asked(fake, *words):
    return sum(any(word in request.path for word in words) for request in fake.requests)


def candle_path(fake):
    return "kline" if fake.name in ("kucoin", "binance") else "candles"


def skip_waits(monkeypatch):
    """Let ccxt send at once what its rate limit would hold back. Returns the seconds that each request would take."""
    import asyncio

    from ccxt.async_support.base.throttler import Throttler

    waits = []

    def charge(throttler, cost=None):
        waits.append((cost or 1) / throttler.config["refillRate"] / 1000)
        return asyncio.sleep(0)

    monkeypatch.setattr(Throttler, "__call__", charge)
    return waits
