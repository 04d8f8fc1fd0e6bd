"""`zhuge live` as a process, through unmodified ccxt.pro, against loopback fakes of the venues."""

from pathlib import Path

import pandas as pd
import pytest
from fakes.venues import FakeVenue
from pytest import approx
from shell import daemon, eventually, zhuge

import zhuge as zg
from zhuge.desk.status import status

MIDNIGHT = pd.Timestamp.now("UTC").floor("D")
BTC = "BTC/USDT"


@pytest.fixture
def venue(request, monkeypatch):
    """A market that stands at 100, half an hour past midnight, and a strategy that always wants to be long."""
    with FakeVenue(getattr(request, "param", "bitget")) as fake:
        minutes = pd.date_range(MIDNIGHT - pd.Timedelta(days=23), MIDNIGHT + pd.Timedelta(days=1), freq="min")
        fake.candles[BTC, "1m"] = pd.DataFrame(100.0, minutes, ["open", "high", "low", "close", "volume"])
        fake.funding[BTC] = pd.Series(0.001, minutes[::480])
        fake.prices[BTC] = 100.0
        go_to(fake, "00:30")
        for name, value in {"VENUE__NAME": fake.name, "VENUE__URL": fake.url, "DESK__SYMBOLS": BTC}.items():
            monkeypatch.setenv(f"ZHUGE_{name}", value)
        Path("strategies").mkdir()
        Path("strategies/hold.toml").write_text('long = "ema(5) > 0"\nstop = 0.05')
        yield fake


def at(clock):
    return MIDNIGHT + pd.Timedelta(f"{clock}:00")


def go_to(fake, clock):
    fake.set_time(at(clock).value // 10**6 + 3_000)


def open_a_position(venue, home):
    eventually(lambda: status(home)["price_times"])
    assert not status(home)["positions"]  # history warms the rules up; it is never traded
    go_to(venue, "01:00")
    return eventually(lambda: status(home)["positions"])


@pytest.mark.parametrize("venue", ["bitget", "okx", "kucoin"], indirect=True)
def test_it_trades_and_after_kill_9_resumes_with_the_same_book(venue, home):
    with daemon():
        (position,) = open_a_position(venue, home)
    assert (position["quantity"], position["entry_price"], position["stop"]) == approx((10, 100.02, 95))
    before = zhuge("status", "--json")
    with daemon() as process:
        eventually(lambda: status(home)["price_times"] != before["price_times"])
        assert all(status(home)[key] == before[key] for key in ("cash", "equity", "positions", "entries_by_proposer"))
        venue.drop()
        venue.prices[BTC] = 94.0
        eventually(lambda: status(home)["closed_trades"])
        process.terminate()
        assert process.wait(10) == 0
    assert zg.open_journal().trades[["exit_price", "reason"]].to_numpy().tolist() == [[approx(93.9812), "stop"]]


def test_what_happened_while_it_was_down_is_refilled_and_old_signals_open_nothing(venue, home):
    with daemon():
        open_a_position(venue, home)
    venue.candles[BTC, "1m"].loc[at("09:17"), "low"] = 90.0
    go_to(venue, "17:30")
    with daemon():
        eventually(lambda: status(home)["closed_trades"] and zg.open_journal().trades["funding"].any())
        eventually(lambda: status(home)["price_times"][BTC] > at("17:30").value // 10**6)
    (trade,) = zg.open_journal().trades.itertuples()
    assert (trade.exit_time, trade.exit_price, trade.funding) == (at("09:17"), approx(94.981), approx(1))
    assert status(home)["cash"] == approx(10_000 + trade.pnl) and not status(home)["positions"]


def test_a_stale_price_blocks_entries(venue, home, monkeypatch):
    monkeypatch.setenv("ZHUGE_DESK__STALE_SECONDS", "4")
    venue.set_time(at("01:00").value // 10**6 - 15_000)
    with daemon():
        eventually(lambda: status(home)["price_times"])
        venue.silence()
        eventually(lambda: len(zg.open_journal().refusals))
    assert zg.open_journal().refusals["rule"].tolist() == ["stale_price"]


def test_flatten_closes_with_no_daemon_running(venue, home):
    with daemon():
        open_a_position(venue, home)
    report = zhuge("flatten", "--json")
    assert report["halted"] and not report["positions"] and report["closed_trades"] == 1


def test_an_unknown_symbol_gets_a_suggestion(venue, monkeypatch):
    monkeypatch.setenv("ZHUGE_DESK__SYMBOLS", "BTCC")
    assert "Did you mean BTC/USDT" in zhuge("live", code=2)
