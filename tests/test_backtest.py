import numpy as np
import pandas as pd
import pytest
import real
import talib
from hypothesis import given
from hypothesis import strategies as st
from markets import assert_same_trades, bars, seeds, strategies, wild
from pytest import approx

import zhuge as zg

CROSS = zg.Strategy(
    long="cross_above(ema(12), ema(26)) and rsi(14) < 70",
    short="cross_below(ema(12), ema(26)) and rsi(14) > 30",
    exit_long="cross_below(ema(12), ema(26))",
    exit_short="cross_above(ema(12), ema(26))",
    stop=0.02,
    target=0.04,
)


def vectorbt_trades(candles, notional, fee, slippage):
    """The same rule in vectorbt, on two rows a bar: the previous close with the order, then the bar itself."""
    import vectorbt as vbt

    close = candles["close"]
    fast, slow, rsi = talib.EMA(close, 12), talib.EMA(close, 26), talib.RSI(close, 14)
    up, down = (fast > slow) & (fast.shift() <= slow.shift()), (fast < slow) & (fast.shift() >= slow.shift())
    before = close.shift().bfill()

    def rows(first, second):
        return np.column_stack([first, second]).ravel()

    signals = [
        rows(s.shift(fill_value=False), np.zeros(len(s), bool)) for s in (up & (rsi < 70), down, down & (rsi > 30), up)
    ]
    portfolio = vbt.Portfolio.from_signals(
        rows(before, close),
        *signals,
        **{name: rows(before, candles[name]) for name in ("open", "high", "low")},
        price=rows(candles["open"], close),
        size=np.repeat(notional / before.to_numpy(), 2),
        init_cash=1e9,
        fees=fee,
        slippage=slippage,
        sl_stop=0.02,
        tp_stop=0.04,
        stop_entry_price="close",
        stop_exit_price="stopmarket",
        upon_opposite_entry="reverse",
        engine="rust",
    )
    return portfolio.trades.closed.records


@pytest.mark.parametrize("coin", ["BTC", "ETH", "SOL", "XRP", "DOGE", "1000PEPE"])
def test_trades_equal_vectorbts(coin):
    candles = real.candles(coin)
    theirs = vectorbt_trades(candles, 10_000, 0.0005, 0.0002)
    ours = zg.backtest(CROSS, candles, cash=1e9, notional=10_000, fee=0.0005, slippage=0.0002, leverage=1).trades
    ours = ours[ours["reason"] != "end"]
    assert len(ours) == len(theirs) > 300
    assert ours["entry_time"].tolist() == candles.index[theirs["entry_idx"] // 2].tolist()
    assert ours["exit_time"].tolist() == candles.index[theirs["exit_idx"] // 2].tolist()
    assert (ours["side"] == "short").tolist() == (theirs["direction"] == 1).tolist()
    columns = ["entry_price", "exit_price", "pnl"]
    np.testing.assert_allclose(ours[["quantity", *columns]], theirs[["size", *columns]], rtol=1e-7)


def test_stats_equal_their_definitions():
    candles = zg.simulated_candles(days=200)
    result = zg.backtest(CROSS, candles)
    equity, trades = result.equity, result.trades
    returns = equity / equity.shift(fill_value=10_000) - 1
    under = equity < equity.cummax()
    expected = {
        "total_return": equity.iloc[-1] / 10_000 - 1,
        "cagr": (equity.iloc[-1] / 10_000) ** (365 / 200) - 1,
        "sharpe": returns.mean() / returns.std() * 8760**0.5,
        "sortino": returns.mean() / (returns.clip(upper=0) ** 2).mean() ** 0.5 * 8760**0.5,
        "max_drawdown": (equity / equity.cummax()).min() - 1,
        "max_drawdown_days": under.groupby((~under).cumsum()).sum().max() / 24,
        "trades": len(trades),
        "win_rate": (trades["pnl"] > 0).mean(),
        "profit_factor": trades["pnl"].clip(lower=0).sum() / -trades["pnl"].clip(upper=0).sum(),
        "fees": trades["fees"].sum(),
        "funding": trades["funding"].sum(),
        "buy_and_hold": candles["close"].iloc[-1] / candles["open"].iloc[0] - 1,
    }
    assert result.stats[list(expected)].to_dict() == approx(expected)


def test_exposure_counts_the_bars_held():
    candles = bars(*[100] * 10, a=[1, 0, 0, 0, 0, 0, 0, 1], b=[0, 0, 1])
    assert zg.backtest(zg.Strategy(long="a", exit_long="b", stop=0.1), candles).stats["exposure"] == 0.4


@given(strategies, seeds, st.sampled_from([1, 3, 25]), st.sampled_from([0.01, 0.9]))
def test_money_adds_up(strategy, seed, leverage, risk):
    result = zg.backtest(strategy, wild(seed), leverage=leverage, risk=risk)
    trades = result.trades
    gross = (
        np.where(trades["side"] == "long", 1, -1) * trades["quantity"] * (trades["exit_price"] - trades["entry_price"])
    )
    np.testing.assert_allclose(trades["pnl"], gross - trades["fees"] - trades["funding"], atol=1e-6)
    assert result.equity.iloc[-1] == approx(10_000 + trades["pnl"].sum(), abs=1e-6)
    assert (trades["quantity"] > 0).all() and result.equity.min() > -1e-6
    margin = trades["quantity"] * trades["entry_price"] * (1 / leverage + 0.0006)
    assert (trades["pnl"] + trades["funding"] >= -margin - 1e-6).all()


@given(strategies, seeds, st.integers(2, 299), st.sampled_from([zg.backtest, zg.replay]))
def test_cutting_off_the_future_never_changes_the_past(strategy, seed, cut, engine):
    candles = wild(seed)
    whole, part = engine(strategy, candles), engine(strategy, candles[:cut])
    assert part.equity[:-1].equals(whole.equity[: cut - 1])
    assert_same_trades(
        part.trades.query("reason != 'end'"), whole.trades[whole.trades["exit_time"] < candles.index[cut]]
    )


def test_several_symbols_split_the_cash():
    early, late = wild(1)[:200], wild(2)[100:]
    both = zg.backtest(CROSS, {"A": early, "B": late})
    apart = [zg.backtest(CROSS, candles, cash=5_000) for candles in (early, late)]
    summed = pd.concat([one.equity for one in apart], axis=1, sort=True).ffill().fillna(5_000).sum(axis=1)
    np.testing.assert_allclose(both.equity, summed)
    assert_same_trades(both.trades.query("symbol == 'B'").drop(columns="symbol"), apart[1].trades)


def test_a_result_says_what_its_data_lacked():
    result = zg.backtest(CROSS, real.candles("SOL"))
    assert result.gaps["missing"].sum() == 120
    assert "120 bars missing" in repr(result) and "without funding" in result._repr_html_()


def test_simulated_prices_are_labelled_and_names_stay_text():
    result = zg.backtest(CROSS.replace(name="<script>"), zg.simulated_candles(days=30)[24:])
    for shown in (result._repr_html_(), result.plot().layout.title.text):
        assert "SIMULATED" in shown and "<script>" not in shown


def test_a_result_keeps_its_values_when_the_candles_are_edited():
    candles = wild(3)
    result, held = zg.backtest(CROSS, candles), candles["close"].iloc[-1] / candles["open"].iloc[0] - 1
    candles.iloc[-1, :4] = 1.0
    assert result.stats["buy_and_hold"] == held


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"risk": 2}, "0.01 is 1%"),
        ({"risk": 0.01, "notional": 5}, "not both"),
        ({"fees": 0.001}, "Did you mean fee"),
        ({"cash": float("nan")}, "cash"),
        ({"leverage": 0}, "leverage"),
        ({"slippage": -0.1}, "slippage"),
    ],
)
def test_bad_terms_are_named(terms, message):
    with pytest.raises(zg.ZhugeError, match=message):
        zg.backtest(CROSS, wild(0), **terms)
