"""The fill rules, on cases worked out by hand. Each runs through the kernel and through the live loop."""

from functools import partial

import pytest
from markets import FREE, NO_LIMITS, bars
from pytest import approx

import zhuge as zg


@pytest.fixture(params=["backtest", "replay"])
def run(request):
    engine = zg.backtest if request.param == "backtest" else partial(zg.replay, limits=NO_LIMITS)

    def run(candles, terms=(), **fields):
        rules = {name: name for name in ("long", "short", "exit_long", "exit_short") if name in candles}
        return engine(zg.Strategy(**{"stop": 0.1} | rules | fields), candles, **FREE | {"notional": 1000} | dict(terms))

    return run


def summary(result):
    first = result.equity.index.get_loc
    return [(t.side, first(t.entry_time), first(t.exit_time), t.reason) for t in result.trades.itertuples()]


def test_size_comes_from_the_signal_close_and_costs_from_the_fills(run):
    result = run(bars(100, 102, 104, 110, long=[1], exit_long=[0, 0, 1]), {"fee": 0.001, "slippage": 0.01})
    (trade,) = result.trades.itertuples()
    assert (trade.quantity, trade.entry_price, trade.exit_price) == approx((10, 103.02, 108.9))
    assert (trade.fees, trade.pnl) == approx((1.0302 + 1.089, 58.8 - 2.1192))
    assert result.equity.tolist() == approx([10_000, 9988.7698, 10_008.7698, 10_056.6808])


def test_risk_sizing_loses_that_share_at_the_stop(run):
    result = run(bars(100, (100, 100, 90, 95), short=[0], long=[1]), {"notional": None, "risk": 0.01}, stop=0.05)
    assert result.trades["pnl"].tolist() == approx([-100])
    assert result.stats["expectancy_r"] == approx(-1)


def test_size_is_cut_to_the_margin_and_to_whole_lots(run):
    terms = {"notional": 1e6, "leverage": 2, "instrument": zg.Instrument(symbol="X", lot=7)}
    assert run(bars(100, 100, long=[1]), terms).trades["quantity"].tolist() == [196]


@pytest.mark.parametrize(
    ("side", "bar", "price", "reason"),
    [
        ("long", (100, 130, 80, 100), 90, "stop"),
        ("short", (100, 130, 70, 100), 110, "stop"),
        ("long", (100, 120, 95, 100), 120, "target"),
        ("short", (100, 105, 80, 100), 80, "target"),
        ("long", (85, 130, 85, 100), 85, "stop"),
        ("long", (125, 125, 80, 100), 125, "target"),
        ("short", (115, 115, 70, 100), 115, "stop"),
    ],
)
def test_the_open_comes_first_and_then_the_adverse_side(run, side, bar, price, reason):
    (trade,) = run(bars(100, 100, bar, 100, **{side: [1]}), target=0.2).trades.itertuples()
    assert (trade.exit_price, trade.reason) == (approx(price), reason)


def test_conflicting_signals(run):
    flat = [100] * 6
    assert summary(run(bars(*flat, long=[1], exit_long=[1]))) == []
    assert summary(run(bars(*flat, long=[1], short=[1]))) == []
    assert summary(run(bars(*flat, long=[1, 1], short=[0, 1, 1]))) == [("long", 1, 3, "signal"), ("short", 3, 5, "end")]
    assert summary(run(bars(*flat, long=[0, 0, 0, 0, 0, 1]))) == []


def test_a_time_exit_does_not_reenter_on_its_own_bar(run):
    assert summary(run(bars(*[100] * 7, long=[1] * 7), max_bars=2)) == [("long", 1, 3, "time"), ("long", 4, 6, "time")]


def test_a_trailing_stop_moves_at_the_close_for_the_next_bar(run):
    candles = bars(100, (100, 125, 99, 120), (120, 121, 115, 116), (116, 116, 100, 100), long=[1])
    result = run(candles, trail=0.05)
    assert summary(result) == [("long", 1, 3, "trail")]
    assert result.trades["exit_price"].tolist() == approx([114])


@pytest.mark.parametrize(("side", "sign"), [("long", 1), ("short", -1)])
def test_funding_is_paid_on_the_position_carried_into_the_bar(run, side, sign):
    signals = {side: [1], f"exit_{side}": [0, 0, 1]}
    candles = bars(100, 100, 105, 102, 100, funding=[0.05, 0.05, 0.001, -0.0005, 0.05], **signals)
    (trade,) = run(candles).trades.itertuples()
    assert trade.funding == approx(sign * (10 * 105 * 0.001 - 10 * 102 * 0.0005))
    assert trade.pnl == approx(sign * (20 - 0.54))


@pytest.mark.parametrize(("side", "gap", "price"), [("long", 20_000, 45_207.96), ("short", 90_000, 54_748.16)])
def test_a_gap_past_liquidation_loses_the_margin_and_no_more(run, side, gap, price):
    terms = {"notional": 50_000, "leverage": 10, "fee": 0.0006}
    result = run(bars(50_000, 50_000, gap, 50_000, **{side: [1]}), terms, stop=0.05)
    (trade,) = result.trades.itertuples()
    assert (round(trade.exit_price, 2), trade.reason) == (price, "liquidation")
    assert trade.pnl == approx(-5_000 - 30)
    assert result.equity.iloc[-1] == approx(4_970)


def test_liquidation_comes_before_a_stop_that_lies_beyond_it():
    candles = bars(50_000, (50_000, 50_000, 45_000, 50_000), long=[1])
    result = zg.backtest(zg.Strategy(long="long", stop=0.5), candles, notional=50_000, leverage=10, slippage=0)
    assert result.trades["reason"].tolist() == ["liquidation"]


def test_an_account_that_is_all_in_cannot_go_below_zero(run):
    candles = bars(100, 130, 130, 10, 10, 10, long=[1, 0, 0, 1], funding=[0, 0, 0.01])
    result = run(candles, {"notional": 1e9, "leverage": 3})
    assert result.equity.iloc[-1] == approx(0, abs=1e-6)
    assert result.stats["max_drawdown"] == approx(-1)


def test_nothing_opens_while_the_stop_is_unknown(run):
    assert summary(run(bars(*[(100, 101, 99, 100)] * 6, long=[1] * 6), stop="2 * atr(3) / close")) == [
        ("long", 4, 5, "end")
    ]
