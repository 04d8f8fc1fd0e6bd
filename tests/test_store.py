"""The store, `load_candles` and `zhuge data`, against a fake of each venue."""

import asyncio
import json
import math
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from fakes.history import asked, assert_same, between, candle_path, rising, skip_waits, synthetic
from fakes.venues import COLUMNS, FakeVenue, milliseconds
from typer.testing import CliRunner

from zhuge.core.clock import DAY, HOUR, MINUTE, SECOND, YEAR, WallClock
from zhuge.core.errors import VenueError, ZhugeError
from zhuge.core.settings import VenueSettings
from zhuge.market.candles import with_funding
from zhuge.market.download import load_candles
from zhuge.market.fetch import fetch_candles
from zhuge.market.shelf import Shelf
from zhuge.market.store import IMPORTED, Store, import_candles
from zhuge.market.venues import Venue
from zhuge.runner.cli import app

BTC, ETH, OHLCV = "BTC/USDT", "ETH/USDT", list(COLUMNS)
TODAY = 1_735_689_600_000  # 1 January 2025
NOW = TODAY + 10 * HOUR + 30 * MINUTE
HOURLY = synthetic(TODAY - 200 * DAY, TODAY + 2 * DAY)
RATES = rising(TODAY - 60 * DAY, TODAY + 2 * DAY, 4 * HOUR, "rate", 1e-6)
COINS = rising(TODAY - 5 * DAY, TODAY + 2 * DAY, HOUR, "open_interest")
every_venue = pytest.mark.parametrize("fake", ["bitget", "okx", "kucoin", "binance"], indirect=True)


@pytest.fixture
def fake(request, monkeypatch):
    skip_waits(monkeypatch)
    with FakeVenue(getattr(request, "param", "okx")) as fake:
        fake.set_time(NOW)
        fake.candles[BTC, "1h"], fake.funding[BTC], fake.open_interest[BTC] = HOURLY, RATES, COINS
        monkeypatch.setenv("ZHUGE_VENUE__NAME", fake.name)
        monkeypatch.setenv("ZHUGE_VENUE__URL", fake.url)
        monkeypatch.setattr(WallClock, "now", lambda _: fake.now())
        monkeypatch.setitem(Venue.__init__.__kwdefaults__, "backoff", 0)
        yield fake


def at(moment):
    return pd.Timestamp(moment, unit="ms", tz="UTC")


def fetch(fake, *request, **options):
    async def main():
        async with Venue(VenueSettings(name=fake.name, url=fake.url)) as venue:
            return await fetch_candles(venue, *request, **options)

    return asyncio.run(main())


def zhuge(*words):
    result = CliRunner().invoke(app, ["data", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in words else result.stdout


def python(code):
    return subprocess.Popen(
        [sys.executable, "-c", f"import sys\nfrom zhuge.market.download import *\n{code}"],
        stderr=subprocess.PIPE,
        text=True,
    )


@every_venue
def test_an_interrupted_download_resumes_to_equal_its_source_and_then_fetches_nothing(fake, monkeypatch):
    start, write = TODAY - 9 * DAY, Shelf.write
    whole = synthetic(start + 500 * MINUTE, TODAY, MINUTE)  # listed after the start, and with a hole
    source = fake.candles[BTC, "1m"] = whole.drop(whole.index[6000:6700])
    with monkeypatch.context() as patch:
        patch.setattr(Shelf, "write", lambda *given: (write(*given), fake.fail(503, math.inf)))
        with pytest.raises(VenueError, match="What arrived is kept"):
            load_candles(BTC, "1m", at(start), at(TODAY))
    kept = load_candles(BTC, "1m", download=False)
    assert 0 < len(kept) < len(source)
    fake.recover()
    fake.requests.clear()
    found = load_candles("btcusdt", "1m")
    assert_same(found[OHLCV], source)
    assert_same(found[["funding"]], with_funding(source, RATES)[["funding"]])
    pages = [request.query for request in fake.requests if candle_path(fake) in request.path]
    oldest = min(int(query[key]) for query in pages for key in ("startTime", "before", "from") if key in query)
    assert oldest >= milliseconds(kept.index)[-1] - MINUTE
    fake.requests.clear()
    assert_same(load_candles("BTC/USDT:USDT", "1m", at(start), at(TODAY)), found)
    assert not fake.requests


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_loses_only_the_chunk_in_hand(fake, stop):
    source = fake.candles[BTC, "1m"] = synthetic(TODAY - 20 * DAY, TODAY, MINUTE)
    with python("load_candles('BTC', '1m', '2024-12-12', '2025-01-01')") as child:
        while Store(fake.name).first_bar(BTC, "1m") is None:
            assert child.poll() is None, child.stderr.read()
            time.sleep(0.02)
        child.send_signal(stop)
        complaints = child.stderr.read()
    assert complaints.count("Traceback") == (stop == signal.SIGINT)
    assert "Unclosed" not in complaints
    assert 0 < len(load_candles(BTC, "1m", download=False)) < len(source)
    assert_same(load_candles(BTC, "1m")[OHLCV], source)


def test_a_covered_request_is_resampled_in_utc_without_ccxt(fake):
    hours = load_candles(BTC, "1h", "2024-12-01", "2025-01-01")
    fake.requests.clear()
    days = load_candles(BTC, "1d", "2024-12-01", "2025-01-01")
    assert_same(days[OHLCV], hours.resample("1D").agg(COLUMNS))
    assert days.attrs["symbol"] == BTC
    assert days.funding.iloc[5] == pytest.approx(RATES["2024-12-05 01:00":"2024-12-06 00:00"].sum())
    assert load_candles(BTC, "1d", "2024-12-06", "2024-12-07").funding.iloc[0] == days.funding.iloc[5]
    with python("assert len(load_candles('BTC', '4h')) == 186 and 'ccxt' not in sys.modules") as child:
        assert child.wait() == 0, child.stderr.read()
    assert not fake.requests


@every_venue
def test_the_default_is_a_year_and_then_what_is_stored_even_inside_a_running_loop(fake, caplog):
    async def cell():
        return load_candles(BTC, "1d")

    threads = threading.active_count()
    found = asyncio.run(cell())
    assert threading.active_count() == threads
    assert_same(found[OHLCV], between(HOURLY, 0, TODAY).resample("1D").agg(COLUMNS))
    assert Store(fake.name).first_bar(BTC, "1d") == TODAY - 200 * DAY
    assert "bars only from 2024-06-15" in caplog.text
    assert "no funding is known from 2024-06-15 00:00 to 2024-11-02 00:00" in caplog.text
    fake.requests.clear()
    assert_same(load_candles(BTC, "1d", at(NOW - YEAR + DAY)), found)
    fake.set_time(NOW + DAY)
    assert_same(load_candles(BTC, "1d"), found)
    assert not fake.requests
    assert len(load_candles(BTC, "1d", end=at(fake.now()))) == len(found) + 1


def test_gaps_are_reported_and_a_window_without_funding_has_no_such_column(fake, caplog):
    fake.candles[BTC, "1h"] = HOURLY.drop(HOURLY["2024-07-02 03:00":"2024-07-02 07:00"].index)
    found = load_candles(BTC, "1h", "2024-07-01", "2024-07-03")
    assert (list(found), len(found)) == (OHLCV, 43)
    assert "5 bars are missing, in 1 gap(s), the first after 2024-07-02 02:00" in caplog.text
    assert "no funding is known" in caplog.text


@every_venue
def test_a_bar_and_a_settlement_that_were_late_are_asked_for_again(fake):
    noon = TODAY + 12 * HOUR
    fake.set_time(noon + 5 * SECOND)
    fake.candles[BTC, "1h"], fake.funding[BTC] = between(HOURLY, 0, noon - HOUR), between(RATES, 0, noon)
    assert len(fetch(fake, BTC, "1h", TODAY, fake.now())) == 11
    fake.candles[BTC, "1h"], fake.funding[BTC] = HOURLY, RATES
    assert_same(fetch(fake, BTC, "1h", TODAY, fake.now())[OHLCV], between(HOURLY, TODAY, noon))
    assert_same(between(Store(fake.name).funding(BTC), TODAY, noon + DAY), between(RATES, TODAY, noon + 1))
    fake.requests.clear()
    fetch(fake, BTC, "1h", TODAY, fake.now())
    assert not asked(fake, candle_path(fake), "fund", "nterest")


@every_venue
def test_a_bar_has_the_open_interest_known_at_its_close(fake):
    found = load_candles(BTC, "1h", at(TODAY - 6 * DAY))
    if fake.name == "bitget":
        assert found.open_interest.isna().all()
        fake.set_time(NOW + HOUR)
        assert load_candles(BTC, "1h", at(TODAY)).open_interest.dropna().to_dict() == {
            at(TODAY + 10 * HOUR): COINS[at(TODAY + 10 * HOUR)]
        }
    else:
        np.testing.assert_allclose(found.open_interest, COINS.reindex(found.index + pd.Timedelta("1h")))


def test_trouble_with_open_interest_spares_the_bars_and_is_made_good_later(fake, caplog):
    fake.fail(503, math.inf, path="open-interest")
    assert "open_interest" not in load_candles(BTC, "1h", at(TODAY))
    assert "goes without open interest" in caplog.text
    fake.recover()
    assert load_candles(BTC, "1h", at(TODAY)).open_interest.notna().all()


def test_a_market_with_no_bars_is_empty_for_code_and_an_error_for_people(fake):
    fake.prices[ETH] = 1.0
    assert_same(fetch(fake, ETH, "4h", TODAY - DAY, NOW, extras=()), HOURLY[:0])
    assert not asked(fake, "fund", "nterest")
    assert (Store(fake.name).first_bar(ETH, "4h"), len(Store(fake.name).funding(ETH))) == (None, 0)
    with pytest.raises(ZhugeError, match="no 4h bars of ETH/USDT"):
        load_candles(ETH, "4h")


def test_several_symbols_give_a_dict_and_a_delisted_one_stays_readable(fake, caplog):
    fake.candles[ETH, "1h"] = HOURLY * 2
    found = load_candles(["btc", "ethusdt", BTC], "1h", at(TODAY))
    assert list(found) == [BTC, ETH]
    assert_same(found[ETH][OHLCV], found[BTC][OHLCV] * 2)
    fake.suspended.add(ETH)
    assert_same(load_candles(ETH, "1h", at(TODAY - DAY)), found[ETH])
    assert "no longer lists ETH/USDT" in caplog.text
    assert str(Store(fake.name).instruments()[ETH].tick) == "0.01"


def test_an_unknown_symbol_gets_a_suggestion_online_and_offline(fake):
    for download, down in [(True, False), (False, False), (True, True)]:
        fake.fail(503, math.inf if down else 0)
        with pytest.raises(ZhugeError, match=r"Unknown symbol 'BTX/USDT'\. Did you mean BTC/USDT"):
            load_candles("BTX", download=download)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"start": "01/02/2024"}, "not a time"),
        ({"start": 2024}, "not a time"),
        ({"end": ""}, "not a time"),
        ({"start": "2024-02-01", "end": "2024-01-01"}, "must come before"),
        ({"timeframe": "1M"}, "not a timeframe"),
        ({"timeframe": "1m", "start": "1990-01-01"}, "at most 5,000,000"),
        ({"venue": "okex"}, "Did you mean okx"),
    ],
)
def test_bad_input_is_refused_before_any_request(fake, given, cause):
    with pytest.raises(ZhugeError, match=cause):
        load_candles(BTC, **given)
    assert not fake.requests


def test_writers_at_once_lose_nothing_and_a_reader_never_sees_half_a_file(home):
    shelf, rows = Shelf(home / "shelf", 50 * HOUR), HOURLY[:60]

    def add(row):
        opened = int(milliseconds(rows.index)[row])
        shelf.write(rows[row : row + 1], [(opened, opened + HOUR)])
        return rows.index[row] in shelf.read().index

    with ThreadPoolExecutor(6) as writers:
        assert all(writers.map(add, range(60)))
    assert_same(shelf.read(), rows)
    assert shelf.asked() == [(TODAY - 200 * DAY, TODAY - 200 * DAY + 60 * HOUR)]


def test_a_damaged_file_is_named_and_deleting_it_fetches_it_again(fake, home):
    found = load_candles(BTC, "1h", at(TODAY))
    (path,) = home.glob("data/okx/BTC-USDT/candles-1h/*.parquet")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ZhugeError, match=f"{path.name}; if it is damaged, delete it"):
        load_candles(BTC, "1h", at(TODAY))
    path.unlink()
    assert_same(load_candles(BTC, "1h", at(TODAY)), found)
    assert (home / "data/format").read_text() == "1\n"
    (home / "data/format").write_text("2\n")
    with pytest.raises(ZhugeError, match="is in format '2'"):
        load_candles(BTC)


def test_imports_merge_keep_their_columns_and_stay_apart_from_the_venue(fake):
    own = (HOURLY[:100] / 3).assign(mood=np.arange(100), note="calm")
    own[:60].to_csv("first.csv")
    own[40:].drop(columns="mood").to_parquet("second.parquet")
    zhuge("import", "first.csv", "--symbol", "btcusdt")
    (row,) = zhuge("import", "second.parquet", "--symbol", "BTC", "--json")
    assert (row["source"], row["timeframe"], row["bars"], row["funding_first"]) == (IMPORTED, "1h", 100, None)
    assert_same(load_candles(BTC), own.assign(mood=own.mood.where(own.mood < 60)))
    with pytest.raises(ZhugeError, match=r"no 15m bars.*Name a venue"):
        load_candles(BTC, "15m")
    assert not fake.requests
    assert_same(load_candles(BTC, end=own.index[-1], venue="okx")[OHLCV], HOURLY[:99])
    assert load_candles(BTC).attrs["source"] == IMPORTED


def test_an_import_that_disagrees_is_refused_whole():
    own = HOURLY[:100].assign(note="calm")
    import_candles(own[:50], BTC)
    for wrong, cause in [
        (
            own.assign(volume=own.volume.mask(own.index == own.index[7], 0)),
            "1 of its rows conflict.*07:00.* volume is 0",
        ),
        (own.assign(note="wild"), "note is wild, and calm is stored"),
        (own.shift(freq="30min"), "Check the time zone"),
        (own[50:].assign(note=1.5), "Nothing was imported"),
        (own[60:61], "One bar does not show its timeframe"),
    ]:
        with pytest.raises(ZhugeError, match=cause):
            import_candles(wrong, BTC)
        assert_same(load_candles(BTC, download=False), own[:50])


def test_a_refused_first_import_does_not_hide_the_venue(fake):
    with pytest.raises(ZhugeError, match="Nothing was imported"):
        import_candles(HOURLY[:2].assign(note=[1.5, "calm"]), BTC)
    assert load_candles(BTC, start=at(TODAY)).attrs["source"] == "okx"


def test_the_commands_download_and_list_ranges_gaps_and_funding(fake):
    assert "Nothing is stored" in zhuge("list")
    fake.candles[BTC, "1h"] = HOURLY.drop(HOURLY["2024-12-02 03:00":"2024-12-02 07:00"].index)
    (row,) = zhuge("download", "btcusdt", "--start", "2024-10-01", "--end", "2025-01-01", "--json")
    assert [row] == zhuge("list", "--json")
    assert (row["bars"], row["gaps"], row["missing_bars"]) == (92 * 24 - 5, 1, 5)
    assert (row["first"][:10], row["funding_first"][:10]) == ("2024-10-01", "2024-11-02")
    assert "2024-10-01 00:00  2025-01-01 09:00" in zhuge("download", "BTC")
