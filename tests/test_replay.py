import asyncio

import numpy as np
import pandas as pd
import pytest
import real
from hypothesis import given
from hypothesis import strategies as st
from markets import NO_LIMITS, assert_same_trades, seeds, strategies, wild

import zhuge as zg
from zhuge.strategy.definition import find_strategy


def funded(coin):
    return zg.with_funding(real.candles(coin), real.funding(coin))


@pytest.mark.parametrize(("coin", "name"), [("BTC", "trend"), ("SOL", "breakout"), ("XRP", "pullback")])
def test_with_limits_that_never_bind_replay_is_the_backtest(coin, name):
    strategy, candles = find_strategy(name), funded(coin)
    tested = zg.backtest(strategy, candles, risk=0.003, leverage=1)
    replayed = zg.replay(strategy, candles, risk=0.003, leverage=1, limits=NO_LIMITS)
    assert replayed.refusals.empty and len(tested.trades) > 400 and tested.stats["funding"] != 0
    assert_same_trades(replayed.trades, tested.trades)
    pd.testing.assert_series_equal(replayed.equity, tested.equity, rtol=1e-9)
    pd.testing.assert_series_equal(replayed.stats, tested.stats, rtol=1e-7)


@given(strategies, seeds, st.sampled_from([{"risk": 0.01}, {"notional": 5_000}, {"risk": 0.2, "leverage": 5}]))
def test_replay_is_the_backtest_on_any_market(strategy, seed, terms):
    replayed = zg.replay(strategy, wild(seed), limits=NO_LIMITS, **terms)
    first_refusal = replayed.refusals["time"].min() if len(replayed.refusals) else pd.Timestamp.max.tz_localize("UTC")
    both = (replayed.trades, zg.backtest(strategy, wild(seed), **terms).trades)
    assert_same_trades(*(trades[trades["entry_time"] < first_refusal] for trades in both))


@pytest.mark.parametrize("name", ["trend", "breakout", "pullback"])
def test_with_the_default_limits_every_difference_starts_at_a_listed_refusal(name):
    strategy, candles = find_strategy(name), funded("BTC")
    replayed, tested = zg.replay(strategy, candles, notional=4_000), zg.backtest(strategy, candles, notional=4_000)
    columns = ["entry_time", "exit_time", "side", "quantity"]
    both = pd.concat([result.trades[columns].round({"quantity": 9}) for result in (replayed, tested)])
    different = both.drop_duplicates(keep=False).sort_values("entry_time")
    starts = different["entry_time"][~(different["entry_time"] <= different["exit_time"].cummax().shift())]
    assert len(starts) and set(starts) <= set(replayed.refusals["time"])


def test_strategies_and_symbols_share_one_account():
    markets = {symbol: zg.simulated_candles(symbol, days=90) for symbol in ("BTC/USDT", "ETH/USDT")}
    markets["ETH/USDT"] = markets["ETH/USDT"][:-500]
    result = zg.replay([find_strategy("trend"), find_strategy("breakout")], markets)
    assert "symbol_held" in set(result.refusals["rule"]) and "unknown_equity" not in set(result.refusals["rule"])
    assert np.isclose(result.equity.iloc[-1], 10_000 + result.trades["pnl"].sum())
    for _, trades in result.trades.groupby("symbol"):
        assert (trades["entry_time"] >= trades["exit_time"].shift())[1:].all()


def test_replay_runs_inside_an_event_loop_as_in_jupyter():
    async def cell():
        return zg.replay(find_strategy("trend"), zg.simulated_candles(days=60))

    assert len(asyncio.run(cell()).trades)
