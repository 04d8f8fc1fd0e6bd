import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import real

import zhuge as zg

from .timing import best, show

ROWS = 1_000_000


def main():
    hours = real.candles()
    index = pd.date_range("2020-01-01", periods=ROWS, freq="min", tz="UTC", name="time")
    candles = hours.iloc[np.arange(ROWS) % len(hours)].set_axis(index)
    dates = {"index_col": 0, "parse_dates": True}
    european = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "candles.csv")

        def compare(label, frame, theirs, **written):
            frame.to_csv(path, **written)
            assert zg.read_candles(path).equals(candles)
            show(f"1M-row CSV, {label}", best(lambda: zg.read_candles(path), 3), best(theirs, 3), "pandas")

        compare("ISO times in UTC", candles, lambda: pd.read_csv(path, **dates))
        compare("ISO times with no zone", candles.tz_localize(None), lambda: pd.read_csv(path, **dates))
        compare(
            "epoch milliseconds",
            candles.set_axis(pd.Index(index.as_unit("ms").asi8, name="time")),
            lambda: pd.to_datetime(pd.read_csv(path)["time"], unit="ms", utc=True),
        )
        compare("day first, decimal commas", candles, lambda: pd.read_csv(path, **dates, **european), **european)
