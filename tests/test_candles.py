import numpy as np
import pandas as pd
import pytest
from markets import wild

import zhuge as zg

CANDLES = wild(0, 50)[["open", "high", "low", "close", "volume"]]


@pytest.mark.parametrize("name", ["c.csv", "c.parquet"])
def test_a_clean_file_reads_back_exactly_and_sorted(name):
    shuffled = pd.concat([CANDLES, CANDLES[:5]]).sample(frac=1, random_state=0)
    shuffled.to_csv(name) if name.endswith("csv") else shuffled.to_parquet(name)
    read = zg.read_candles(name)
    assert read.index.tolist() == CANDLES.index.tolist() and str(read.index.tz) == "UTC"
    assert (read.to_numpy() == CANDLES.to_numpy()).all()


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("close", np.nan, "close is nan"), ("low", 0, "low is 0"), ("high", np.inf, "inf"), ("high", 1, "under the low")],
)
def test_a_bad_price_is_refused_naming_the_row(column, value, message):
    spoilt = CANDLES.copy()
    spoilt.loc[spoilt.index[7], column] = value
    spoilt.to_csv("c.csv")
    with pytest.raises(zg.ZhugeError, match=rf"c.csv: Row 8 \(2024-01-01 07:00.*{message}"):
        zg.read_candles("c.csv")


def test_conflicting_duplicates_are_refused_naming_the_time():
    with pytest.raises(zg.ZhugeError, match="two different rows for 2024-01-01 03:00"):
        zg.evaluate("close", pd.concat([CANDLES, CANDLES[3:4] * 1.01]))


@pytest.mark.parametrize(
    ("candles", "message"),
    [
        (CANDLES[:0], "empty"),
        (CANDLES.drop(columns="low"), "no low"),
        (CANDLES.reset_index(drop=True), "times"),
        ("c.csv", "read_candles"),
    ],
)
def test_what_is_not_candles_is_refused(candles, message):
    with pytest.raises(zg.ZhugeError, match=message):
        zg.evaluate("close", candles)


def test_a_missing_file_is_named():
    with pytest.raises(zg.ZhugeError, match=r"nowhere\.csv"):
        zg.read_candles("nowhere.csv")


def test_the_simulated_market_is_seeded_and_has_shocks_and_funding():
    year = zg.simulated_candles(timeframe="5m")
    assert year.equals(zg.simulated_candles(timeframe="5m"))
    assert not year.equals(zg.simulated_candles(timeframe="5m", seed=1))
    assert zg.resample(year, "1h")["high"].equals(zg.simulated_candles()["high"])
    returns = year["close"].pct_change()
    assert returns.abs().max() > 10 * returns.std()
    assert (year["funding"] > 0).any() and (year["funding"] < 0).any()


def test_a_longer_bar_built_over_a_gap_is_reported():
    holed = zg.resample(wild(0).drop(wild(0).index[25:47]), "1d")
    notes = [" ".join(zg.backtest(zg.Strategy(long="a", stop=0.1), part).notes) for part in (holed, holed[2:])]
    assert (
        "1 bar(s) were built from shorter ones with a gap, the first at 2024-01-02" in notes[0]
        and "gap" not in notes[1]
    )
