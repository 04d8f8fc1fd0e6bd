"""Real market data, kept outside the project in ../shared/data."""

import os
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"


def path(relative):
    """A file under ../shared/data. Without it the test is skipped, except in CI, where it fails."""
    found = SHARED / "data" / relative
    if not found.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs real data: ../shared/data/{relative}")
    return found


def candles(coin="BTC", timeframe="1h"):
    return pd.read_parquet(path(f"candles/{timeframe}/{coin}-USDT.parquet")).set_index("time")


def funding(coin="BTC"):
    return pd.read_parquet(path(f"funding/{coin}-USDT.parquet")).set_index("time")["rate"]
