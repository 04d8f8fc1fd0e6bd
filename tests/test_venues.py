"""The public-data client, through ccxt with its waits taken out, against a fake of each venue."""

import asyncio
import functools
import gc
import math
import subprocess
import sys
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import pytest
from fakes.history import asked, assert_same, between, candle_path, index, rising, skip_waits, synthetic
from fakes.venues import COLUMNS, FakeVenue, milliseconds

from zhuge.core.clock import DAY, HOUR, MINUTE, SECOND, WallClock, bar_length, bar_open
from zhuge.core.errors import VenueError, ZhugeError
from zhuge.core.settings import VenueSettings
from zhuge.market.client import ATTEMPTS
from zhuge.market.venues import Venue

BTC, ETH = "BTC/USDT", "ETH/USDT"
TODAY = 1_735_689_600_000  # Wednesday 1 January 2025
NOW = TODAY + 10 * HOUR + 30 * MINUTE + 10 * SECOND


HOURLY = synthetic(TODAY - 100 * DAY, TODAY + 2 * DAY)


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    return skip_waits(monkeypatch)


@pytest.fixture(params=["bitget", "okx", "kucoin", "binance"])
def fake(request):
    with FakeVenue(request.param) as fake:
        fake.set_time(NOW)
        fake.candles[BTC, "1h"] = HOURLY
        fake.prices |= {BTC: 100.0, ETH: 10.0}
        yield fake


@pytest.fixture
def venue(fake):
    return Venue(VenueSettings(name=fake.name, url=fake.url), backoff=0)


def in_loop(test):
    """Run an async test with its venue open, and fail it if it leaves a session or an unread error behind."""

    @functools.wraps(test)
    def run(**fixtures):
        litter = []

        async def main():
            asyncio.get_running_loop().set_exception_handler(lambda _, context: litter.append(context))
            async with asyncio.timeout(60), fixtures["venue"]:
                await test(**fixtures)

        asyncio.run(main())
        gc.collect(1)
        assert not litter

    return run


async def hear(stream, price):
    async for moment, last in stream:
        if last == price:
            return moment
    raise AssertionError("the stream ended")


def test_importing_the_module_does_not_import_ccxt():
    code = "import sys, zhuge.market.venues; assert 'ccxt' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@in_loop
async def test_instruments_are_the_active_usdt_perpetuals_in_coins_loaded_once(fake, venue):
    fake.prices |= {"DEGEN/USDT": 1.0, "OLD/USDT": 1.0}
    fake.suspended.add("OLD/USDT")
    fake.listed["DEGEN/USDT"] = TODAY
    listed, again = await asyncio.gather(venue.instruments(), venue.instruments())
    assert listed == again
    assert set(listed) == {BTC, ETH, "DEGEN/USDT"}
    btc = listed[BTC]
    assert (btc.lot, btc.min_quantity, btc.tick) == (Decimal("0.001"), Decimal("0.001"), Decimal("0.1"))
    assert btc.contract_size == Decimal({"okx": "0.01", "kucoin": "0.001"}.get(fake.name, "1"))
    assert btc.min_notional == (5 if fake.name in ("bitget", "binance") else 0)
    assert listed["DEGEN/USDT"].listed_at == TODAY
    assert len(fake.requests) == (6 if fake.name == "bitget" else 1)


@in_loop
async def test_bad_input_is_refused_by_name_before_any_download(fake, venue):
    for call in (venue.candles("BTX", "1h", 0, NOW), venue.funding("BTX", 0, NOW), anext(venue.prices("BTX"))):
        with pytest.raises(ZhugeError, match=r"Unknown symbol 'BTX/USDT'\. Did you mean BTC/USDT") as refusal:
            await call
        assert refusal.type is ZhugeError
    with pytest.raises(ZhugeError, match="not a timeframe"):
        await venue.candles(BTC, "hourly", 0, NOW)
    with pytest.raises(ZhugeError, match="at most 5,000,000"):
        await venue.candles(BTC, "1m", 0, NOW)
    assert not asked(fake, "candles", "kline", "fund")


@in_loop
async def test_history_is_complete_across_pages_and_endpoints_and_ends_before_the_forming_bar(fake, venue):
    found = await venue.candles("btcusdt", "1H", TODAY - 110 * DAY, NOW + DAY)
    assert_same(found, between(HOURLY, 0, TODAY + 10 * HOUR))
    assert candle_path(fake) == "kline" or (asked(fake, "/candles") and asked(fake, "/history-candles"))


@in_loop
async def test_no_reading_of_the_bounds_loses_a_bar(fake, venue):
    for fake.inclusive, start in product(product([True, False], repeat=2), [TODAY - 90 * DAY, TODAY - 13 * DAY]):
        end = start + 301 * HOUR
        assert_same(await venue.candles(BTC, "1h", start, end), between(HOURLY, start, end))


@in_loop
async def test_a_window_holds_the_bars_that_open_in_it(fake, venue):
    for start, end in [(TODAY + 1, TODAY + 2 * HOUR + 1), (TODAY, TODAY + 1), (TODAY, TODAY), (TODAY, TODAY - DAY)]:
        assert_same(await venue.candles(BTC, "1h", start, end), between(HOURLY, start, end))
    assert_same(await venue.candles(ETH, "1w", TODAY - 30 * DAY, NOW), HOURLY[:0])


@in_loop
async def test_holes_stay_holes_and_a_bar_without_a_price_is_one(fake, venue):
    whole = between(HOURLY, TODAY - 40 * DAY, TODAY)
    served = whole.drop(whole.index[100:750])
    served.loc[served.index[5], "low"], served.loc[served.index[9], "close"] = 0, np.nan
    fake.candles[BTC, "1h"] = pd.concat([served, served[-1:]])
    assert_same(await venue.candles(BTC, "1h", TODAY - 40 * DAY, TODAY), served.drop(served.index[[5, 9]]))


@in_loop
async def test_other_timeframes_are_whole_periods_counted_in_utc(fake, venue):
    minutes = fake.candles[ETH, "1m"] = synthetic(TODAY, TODAY + DAY, MINUTE)
    cases = [(BTC, HOURLY, name, TODAY - 20 * DAY + 1) for name in ("2h", "4h", "6h", "1d", "3d", "1w")]
    for symbol, source, timeframe, start in [
        *cases,
        (ETH, minutes, "3m", NOW - HOUR),
        (ETH, minutes, "7m", NOW - HOUR),
    ]:
        length = bar_length(timeframe)
        opens = pd.DatetimeIndex(bar_open(milliseconds(source.index), length).astype("datetime64[ms]"), tz="UTC")
        expected = between(source.groupby(opens.rename("time")).agg(COLUMNS), start, bar_open(NOW, length))
        assert_same(await venue.candles(symbol, timeframe, start, NOW), expected)


@in_loop
async def test_a_bar_is_closed_only_after_the_grace(fake, venue):
    await venue.instruments()
    for late, bars in [(0, 10), (3 * SECOND, 11)]:
        fake.set_time(TODAY + 11 * HOUR + late)
        assert len(await venue.candles(BTC, "1h", TODAY, TODAY + 11 * HOUR)) == bars


@in_loop
async def test_the_time_is_asked_once_until_the_venue_jumps_ahead_of_the_host(fake, venue):
    hour = bar_open(WallClock().now(), HOUR)
    frame = fake.candles[BTC, "1h"] = synthetic(hour - DAY, hour + DAY)
    rates = fake.funding[BTC] = pd.Series(0.0001, frame.index, name="rate")
    for readings, ahead in enumerate([hour, hour + 5 * HOUR], 1):
        fake.set_time(now := ahead + MINUTE)
        for _ in range(2):
            assert_same(await venue.candles(BTC, "1h", hour - DAY, now), between(frame, 0, ahead))
            assert_same(await venue.funding(BTC, hour - DAY, now), between(rates, 0, now))
        assert asked(fake, "time") == readings
    assert now <= await venue.now() <= fake.now()


@in_loop
async def test_a_long_download_does_not_hold_up_a_short_one(fake, venue):
    await venue.candles(BTC, "1h", TODAY, NOW)
    long = asyncio.create_task(venue.candles(ETH, "1m", TODAY - 365 * DAY, TODAY))
    while asked(fake, candle_path(fake)) < 2:
        await asyncio.sleep(0.01)
    assert len(await venue.candles(BTC, "1h", TODAY, NOW)) == 10
    assert asked(fake, candle_path(fake)) < 50
    long.cancel()


@in_loop
async def test_funding_is_paged_back_and_takes_one_request_when_recent(fake, venue):
    times = index(TODAY - 60 * DAY, TODAY - 10 * DAY, 8 * HOUR).append(index(TODAY - 10 * DAY, TODAY + DAY, HOUR))
    rates = fake.funding[BTC] = pd.Series(np.random.default_rng(3).normal(0, 1e-4, len(times)), times, name="rate")
    assert_same(await venue.funding(BTC, TODAY, NOW + DAY), between(rates, TODAY, NOW))
    assert asked(fake, "fund") == 1
    assert_same(await venue.funding(BTC, 0, NOW), between(rates, 0, NOW))
    for fake.inclusive in [(True, True), (False, False)]:
        start, end = TODAY - 50 * DAY, TODAY - 5 * DAY
        assert_same(await venue.funding(BTC, start, end), between(rates, start, end))
    assert_same(await venue.funding(ETH, TODAY, NOW), rates[:0])


@in_loop
async def test_tickers_are_one_request_in_shares_and_usdt(fake, venue):
    fake.prices["OLD/USDT"] = 1.0
    fake.suspended.add("OLD/USDT")
    await venue.instruments()
    fake.requests.clear()
    table, day = await venue.tickers(), between(HOURLY, TODAY - 14 * HOUR, TODAY + 10 * HOUR)
    last = day.close.iloc[-1]
    turnover = day.volume.sum() * last if fake.name == "okx" else day.volume @ day.close
    assert table.index.tolist() == [BTC, ETH]
    assert table.loc[BTC].to_dict() == pytest.approx(
        {"price": last, "change": last / day.open.iloc[0] - 1, "turnover": turnover}
    )
    assert table.loc[ETH].tolist() == pytest.approx([10, math.nan, math.nan], nan_ok=True)
    assert len(fake.requests) == 1


@in_loop
async def test_open_interest_is_in_coins_as_far_back_as_kept_and_never_stamped_early(fake, venue):
    coins = fake.open_interest[BTC] = rising(TODAY - 70 * DAY, TODAY + DAY, HOUR, "open_interest")
    found = await venue.open_interest(BTC, "4h", 0, NOW + DAY)
    if fake.name == "bitget":
        assert found.tolist() == [between(coins, 0, NOW).iloc[-1]]
        assert NOW <= milliseconds(found.index)[0] <= fake.now()
        assert (await venue.open_interest(BTC, "4h", 0, TODAY)).empty
        return
    days = {"okx": 60, "kucoin": 7, "binance": 30}[fake.name]
    assert_same(found, between(coins, NOW - days * DAY + 2 * HOUR, NOW))
    for fake.inclusive in [(True, True), (False, False)]:
        assert_same(
            await venue.open_interest(BTC, "1h", TODAY - 6 * DAY, TODAY), between(coins, TODAY - 6 * DAY, TODAY)
        )


@pytest.mark.parametrize("fake", ["binance"], indirect=True)
@in_loop
async def test_binance_is_asked_within_its_limits_for_five_minutes(fake, venue, waits):
    await venue.funding(BTC, TODAY, NOW)
    assert 300 / waits[-1] == pytest.approx(500)
    await venue.open_interest(BTC, "1h", TODAY, NOW)
    assert 300 / waits[-1] == pytest.approx(1000)


@in_loop
async def test_passing_trouble_is_retried(fake, venue):
    fake.fail(503)
    await venue.instruments()
    for status in (429, 500, None):
        fake.fail(status, path=candle_path(fake))
    assert_same(await venue.candles(BTC, "1h", TODAY, NOW), between(HOURLY, TODAY, TODAY + 10 * HOUR))


@in_loop
async def test_lasting_trouble_is_an_error_and_never_an_empty_answer(fake, venue):
    await venue.candles(BTC, "1h", TODAY, NOW)
    for status, body in [(524, "<html>Time-out</html>"), (200, "<html>Log in</html>"), (200, ""), (200, '{"data": [')]:
        fake.requests.clear()
        fake.fail(status, ATTEMPTS, body=body)
        with pytest.raises(VenueError, match=f"{fake.name} gave no usable answer.*HTTP {status}"):
            await venue.candles(BTC, "1h", TODAY, NOW)
        assert len(fake.requests) == ATTEMPTS
    fake.fail(400, math.inf, body='{"code": "99999", "msg": "No"}')
    for call in (venue.now(), venue.funding(BTC, TODAY, NOW), venue.candles(BTC, "1h", TODAY - 15 * DAY, NOW)):
        with pytest.raises(VenueError, match="99999"):
            await call


@in_loop
async def test_prices_carry_the_venues_time_and_skip_empty_ones(fake, venue):
    stream = venue.prices("BTC-USDT-SWAP")
    assert NOW <= await hear(stream, 100.0) <= fake.now()
    for empty in (0, None):
        fake.prices[BTC] = empty
        await asyncio.sleep(0.15)
        asyncio.get_running_loop().call_later(0.15, fake.prices.update, {BTC: 101.0})
        assert (await anext(stream))[1] in (100.0, 101.0)
    fake.set_time(NOW + DAY)
    fake.prices[BTC] = 102.0
    assert await hear(stream, 102.0) >= NOW + DAY


@pytest.mark.parametrize("fault", ["drop", "silence"])
@in_loop
async def test_a_dead_socket_is_an_error_and_the_next_call_gets_a_new_one(fake, venue, fault):
    streams = [venue.prices(BTC), venue.prices(ETH)]
    await asyncio.gather(*map(anext, streams))
    assert fake.connections == 1
    venue.silence = 0.3 if fault == "silence" else 60
    getattr(fake, fault)()
    for stream, symbol in zip(streams, (BTC, ETH), strict=True):
        with pytest.raises(VenueError, match="no price" if fault == "silence" else "closed"):
            await hear(stream, 0)
        streams[streams.index(stream)] = venue.prices(symbol)
    venue.silence = 60
    assert [price for _, price in await asyncio.gather(*map(anext, streams))] == [100.0, 10.0]
    assert fake.connections == 2


@in_loop
async def test_a_quiet_symbol_reconnects_without_disturbing_the_others(fake, venue):
    busy = venue.prices(BTC)
    await anext(busy)
    waiting = asyncio.create_task(hear(busy, 101.0))
    del fake.prices[ETH]
    fake.funding[ETH] = pd.Series(index=index(0, 0, HOUR), dtype=float)
    venue.silence = 1
    with pytest.raises(VenueError, match="no price of ETH/USDT"):
        await anext(venue.prices(ETH))
    venue.silence = 60
    fake.prices[ETH] = 11.0
    assert (await anext(venue.prices(ETH)))[1] == 11.0
    fake.prices[BTC] = 101.0
    assert await waiting >= NOW
    assert fake.connections == 2


@in_loop
async def test_cancelling_one_watcher_spares_another_of_the_same_symbol(fake, venue):
    streams = [venue.prices(BTC), venue.prices(BTC)]
    await asyncio.gather(*map(anext, streams))
    cancelled, spared = (asyncio.create_task(hear(stream, 101.0)) for stream in streams)
    await asyncio.sleep(0.1)
    cancelled.cancel()
    await asyncio.wait([cancelled])
    fake.prices[BTC] = 101.0
    assert cancelled.cancelled()
    assert await spared >= NOW


@in_loop
async def test_a_refused_socket_and_a_closed_venue_are_errors(fake, venue):
    await venue.instruments()
    fake.fail(503)
    with pytest.raises(VenueError, match="503"):
        await anext(venue.prices(BTC))
    async with venue:
        stream = venue.prices(BTC)
        await anext(stream)
        waiting = asyncio.create_task(hear(stream, 0))
        await asyncio.sleep(0.1)
    for call in (waiting, anext(venue.prices(BTC)), venue.now()):
        with pytest.raises(VenueError):
            await call
    while fake.sockets:
        await asyncio.sleep(0.01)
