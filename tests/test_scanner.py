import numpy as np
import pytest
from fakes.history import asked, candle_path, rising, skip_waits, synthetic
from fakes.venues import FakeVenue
from markets import wild
from shell import zhuge

import zhuge as zg
from zhuge.core.clock import DAY, HOUR, bar_open


@pytest.fixture
def venue(request, monkeypatch):
    """BTC and ETH are liquid, NEW was listed three days ago and has doubled in a day, DUST hardly trades."""
    skip_waits(monkeypatch)
    with FakeVenue(getattr(request, "param", "bitget")) as fake:
        now = bar_open(fake.now(), HOUR)
        fake.set_time(now + 60_000)
        for coin, days, volume in (("BTC", 30, 1e3), ("ETH", 20, 1e2), ("NEW", 3, 1e2), ("DUST", 30, 0.1)):
            candles = synthetic(now - days * DAY, now + HOUR)
            candles.iloc[-12:, :4] *= 2 if coin == "NEW" else 1
            fake.candles[f"{coin}/USDT", "1h"] = candles.assign(volume=candles["volume"] * volume)
            fake.listed[f"{coin}/USDT"] = now - days * DAY
        fake.funding["BTC/USDT"] = rising(now - 10 * DAY, now, 8 * HOUR, "rate", 1e-5)
        monkeypatch.setenv("ZHUGE_VENUE__NAME", fake.name)
        monkeypatch.setenv("ZHUGE_VENUE__URL", fake.url)
        yield fake


@pytest.mark.parametrize("venue", ["bitget", "okx", "kucoin", "binance"], indirect=True)
def test_movers_and_listings_need_no_candles(venue):
    movers = zg.scan()
    assert movers.index[0] == "NEW/USDT" and set(movers.index) == {"BTC/USDT", "ETH/USDT", "NEW/USDT"}
    assert zg.scan(max_age_days=7).index.tolist() == ["NEW/USDT"]
    assert zg.scan("turnover < 1e6", min_turnover=0).index.tolist() == ["DUST/USDT"]
    assert not asked(venue, candle_path(venue))


def test_a_rule_is_read_on_the_last_closed_bar(venue):
    found = zg.scan("sma(100) > 0", rank="sma(5)", show=["close", "funding_per_hour"])
    assert set(found.index) == {"BTC/USDT", "ETH/USDT"} and found["sma(5)"].is_monotonic_decreasing
    assert found.loc["BTC/USDT", "close"] == venue.candles["BTC/USDT", "1h"]["close"].iloc[-2]
    assert found["funding_per_hour"].isna().to_dict() == {"BTC/USDT": False, "ETH/USDT": True}
    before = asked(venue, "candles")
    zg.scan("sma(100) > 0")
    assert asked(venue, "candles") == before


def test_a_market_that_has_fallen_silent_is_left_out_by_name(venue):
    venue.candles["ETH/USDT", "1h"] = venue.candles["ETH/USDT", "1h"][:-6]
    shown = zhuge("scan", "rsi(14) > 0", "--min-turnover", 0, "--json")
    assert list(shown["skipped"]) == ["ETH/USDT"] and len(shown["markets"]) == 3
    assert "NEW/USDT" in zhuge("scan", "--top", 1)


def test_a_failing_venue_is_an_error_and_never_an_empty_scan(venue):
    venue.fail(400, times=float("inf"), path="candles", body='{"code": "40017", "msg": "no"}')
    with pytest.raises(zg.ZhugeError):
        zg.scan("rsi(14) > 0")
    assert "Did you mean turnover" in zhuge("scan", "turnovr > 1", code=2)


def test_your_own_candles_give_what_evaluate_does_whatever_their_shape():
    frames = {f"C{n}": wild(n, 200) for n in range(6)}
    frames["C1"], frames["C2"] = frames["C1"][::-1], frames["C2"][50:].assign(note="text")
    frames["C3"] = frames["C3"].rename(columns={"close": "Close"})[
        frames["C3"].columns.str.replace("close", "Close")[::-1]
    ]
    rules = ["macd_hist()", "higher('4h', rsi(5))", "a", "sma(3, of=funding)", "swing_high()"]
    found = zg.scan(show=rules, candles=frames)
    for symbol, frame in frames.items():
        np.testing.assert_allclose(
            found.loc[symbol, rules], [float(zg.evaluate(rule, frame).iloc[-1]) for rule in rules]
        )
    frames["C4"].iloc[9, 0] = np.nan
    with pytest.raises(zg.ZhugeError, match="C4: Row 10"):
        zg.scan(candles=frames)


def test_a_scan_does_not_shorten_the_history_that_is_loaded_later(venue):
    zg.scan("rsi(14) > 0")
    assert len(zg.load_candles("BTC")) == 30 * 24


def test_what_cannot_be_known_is_named_or_refused():
    found = zg.scan("sma(50) > 0", candles={"NOW": wild(0), "OLD": wild(1)[:-9], "YOUNG": wild(2)[-20:]})
    assert found.index.tolist() == ["NOW"] and list(found.attrs["skipped"]) == ["OLD", "YOUNG"]
    with pytest.raises(zg.ZhugeError, match="price is known only for now"):
        zg.scan("cross_above(price, sma(20))", candles={"NOW": wild(0)})
