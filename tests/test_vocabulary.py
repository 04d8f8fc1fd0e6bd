import numpy as np
import pandas as pd
import pytest
import real
import talib
from markets import bars

import zhuge as zg
from zhuge.core.clock import HOUR
from zhuge.market.candles import PRICES, Bars
from zhuge.market.panel import panels
from zhuge.strategy.evaluation import Evaluator
from zhuge.strategy.language import FUNCTIONS, build
from zhuge.strategy.nodes import numeric
from zhuge.strategy.vocabulary import BUILT_IN

SIMULATED = zg.simulated_candles(days=40)
NOT_PROPORTIONAL = {"ceil", "floor", "exp", "ln", "log10", "tanh", "linearreg_angle"}


def call(name):
    """The function at its defaults."""
    given = {"condition": "close > open", "b": "ema(5)"}
    needed = [given.get(param, "close") for param, default in FUNCTIONS[name].params.items() if default is None]
    return f"{name}({', '.join(needed)})"


def values(bars):
    evaluate = Evaluator(bars)
    return {name: evaluate(numeric(build(call(name), {}))) for name in BUILT_IN}


def differing(one, other):
    return [name for name in one if not np.allclose(one[name], other[name], rtol=1e-8, atol=0, equal_nan=True)]


def real_candles(coin="ETH", count=1_500):
    interest = pd.read_parquet(real.path(f"open-interest/1h/{coin}-USDT.parquet")).set_index("time")
    return zg.with_funding(real.candles(coin), real.funding(coin)).join(interest).dropna()[-count:]


def test_no_function_looks_ahead():
    candles = real_candles()
    whole = values(Bars(candles))
    assert [name for name, series in whole.items() if np.isnan(series).all()] in ([], ["exp"])
    for cut in (1, 2, 30, *range(700, 730), 1_499):
        assert (
            differing(values(Bars(candles[:cut], HOUR)), {name: series[:cut] for name, series in whole.items()}) == []
        )


def test_tiny_prices_lose_no_precision():
    candles, scale = real_candles(), 2.0**-28  # about 0.00001
    whole, tiny = (
        values(Bars(candles)),
        values(Bars(candles.assign(**{name: candles[name] * scale for name in PRICES}))),
    )
    spoilt = [
        set(differing({name: one / scale**power for name, one in tiny.items()}, whole)) for power in (0, 0.5, 1, 2, -1)
    ]
    assert set.intersection(*spoilt) <= NOT_PROPORTIONAL


def test_a_panel_gives_each_market_its_own_values():
    frames = {coin: zg.simulated_candles(coin, days=15) for coin in ("BTC", "ETH", "SOL")}
    (panel,) = panels(frames)
    assert differing({name: rows[1] for name, rows in values(panel).items()}, values(Bars(frames["ETH"]))) == []


def test_rsi_matches_the_published_sheet():
    closes = """44.3389 44.0902 44.1497 43.6124 44.3278 44.8264 45.0955 45.4245 45.8433 46.0826 45.8931 46.0328 45.6140
    46.2820 46.2820 46.0028 46.0328 46.4116 46.2222 45.6439"""
    rsi = zg.evaluate("rsi(14)", bars(*map(float, closes.split())))
    assert rsi.dropna().round(2).tolist() == [70.53, 66.32, 66.55, 69.41, 66.36, 57.97]


def previous_day(c):
    days = c.resample("D").agg({"high": "max", "low": "min", "close": "last"})
    return days.set_axis(days.index + pd.Timedelta("23h")).reindex(c.index, method="ffill")


def cloud(c):
    def middle(period):
        return (c.high.rolling(period).max() + c.low.rolling(period).min()) / 2

    return np.maximum((middle(9) + middle(26)) / 2, middle(52)).shift(26)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("macd_hist(5, 20, 4)", lambda c: talib.MACD(c.close, 5, 20, 4)[2]),
        ("bb_lower(10, 1, 3, of=volume)", lambda c: talib.BBANDS(c.volume, 10, 1, 3)[2]),
        (
            "bb_position(20)",
            lambda c: (c.close - c.close.rolling(20).mean()) / c.close.rolling(20).std(ddof=0) / 4 + 0.5,
        ),
        ("bb_width(20, 1)", lambda c: 2 * c.close.rolling(20).std(ddof=0) / c.close.rolling(20).mean()),
        ("stoch_d()", lambda c: talib.STOCH(c.high, c.low, c.close)[1]),
        ("correl(9, close, against=volume)", lambda c: c.close.rolling(9).corr(c.volume)),
        ("zscore(30)", lambda c: (c.close - c.close.rolling(30).mean()) / c.close.rolling(30).std(ddof=0)),
        ("change(3, of=open_interest)", lambda c: c.open_interest.pct_change(3)),
        ("volume_ratio(5)", lambda c: c.volume / c.volume.rolling(5).mean()),
        ("fib(0.31, 50)", lambda c: 0.69 * c.high.rolling(50).max() + 0.31 * c.low.rolling(50).min()),
        ("hour + 100 * weekday()", lambda c: c.index.hour + 100 * c.index.day_of_week),
        (
            "vwap()",
            lambda c: (
                ((c.high + c.low + c.close) / 3 * c.volume).groupby(c.index.date).cumsum()
                / c.volume.groupby(c.index.date).cumsum()
            ),
        ),
        ("pivot_r1", lambda c: 2 * previous_day(c).mean(axis=1) - previous_day(c).low),
        ("higher('1d', close)", lambda c: previous_day(c).close),
        ("cloud_top()", cloud),
    ],
)
def test_functions_equal_their_definitions(rule, expected):
    np.testing.assert_allclose(zg.evaluate(rule, SIMULATED), expected(SIMULATED), rtol=1e-6, atol=1e-7)


def shown(rule, candles):
    return [None if np.isnan(value) else value for value in zg.evaluate(rule, candles).astype(float)]


def test_a_higher_timeframe_is_known_from_its_last_bar_and_never_from_a_part():
    assert shown("higher('4h', high)", bars(*range(1, 13))[1:]) == [None] * 6 + [8] * 4 + [12]
    assert shown("not higher('4h', high > 9)", bars(*range(1, 13))[1:]) == [0] * 6 + [1] * 4 + [0]
    with pytest.raises(zg.ZhugeError, match="cannot be built"):
        zg.evaluate("higher('5m', close)", SIMULATED)


def test_a_swing_is_known_only_from_the_bar_that_confirms_it_and_breaks_once():
    candles = bars(10, 11, 15, 12, 11, 13, 16, 14, 17, 18)
    assert shown("swing_high(2, 2)", candles) == [None] * 4 + [15] * 6
    assert np.flatnonzero(zg.evaluate("break_up(2, 2)", candles)).tolist() == [6]
    assert shown("structure(2, 2)", candles) == [None] * 6 + [1] * 4


def test_an_order_block_is_the_last_down_candle_before_a_break_until_a_close_goes_through_it():
    candles = bars(10, 11, 15, 12, (12, 12.5, 10.5, 11), (11, 13, 11, 13), (13, 16, 13, 16), 11, 10, 12)
    assert shown("bull_block_top(2, 2)", candles) == [None] * 6 + [12.5, 12.5, None, None]


def test_a_fair_value_gap_lasts_until_a_close_goes_through_it():
    candles = bars(
        (10, 11, 9, 10), (10, 14, 10, 14), (14, 15, 13, 14), (14, 14, 12, 12), (12, 13, 10, 10), (10, 13, 10, 12)
    )
    assert shown("bull_gap_bottom", candles) == [None, None, 11, 11, None, None]
    assert shown("bull_gap_top", candles)[2] == 13


def test_divergence_compares_two_confirmed_swings():
    candles = bars(12, 10, 12, 13, 9, 12, 13, mine=[5, 1, 5, 5, 2, 5, 5])
    assert np.flatnonzero(zg.evaluate("divergence(mine, 1, 1) == 1", candles)).tolist() == [5]
    assert not zg.evaluate("divergence(close, 1, 1) != 0", candles).any()
    assert shown("oi_divergence(1)", bars(10, 9, 10, 11, open_interest=[5, 6, 5, 6])) == [None, 1, -1, 0]


def test_funding_is_compared_by_the_hour():
    candles = bars(*[10] * 8, funding=[0.004, 0, 0, 0, 0.004, 0, 0.004])
    assert shown("funding_per_hour", candles) == [None] * 4 + [0.001, 0.001, 0.002, 0.002]


def test_funding_per_hour_allows_for_rates_of_zero():
    rates = real.funding("BNB")
    candles = zg.with_funding(real.candles("BNB"), rates)[rates.index[50] : rates.index[-1]]
    found = zg.evaluate("funding_per_hour", candles).dropna()
    np.testing.assert_allclose(
        found, (rates / 8).set_axis(rates.index.floor("min")).reindex(found.index, method="ffill")
    )


def test_a_tie_is_a_swing_and_one_width_serves_both_bands():
    assert shown("swing_high(1, 1)", bars(10, 15, 15, 11)) == [None, None, 15, 15]
    assert zg.evaluate("bb_lower(20, 3) == bb_lower(20, 9, 3)", SIMULATED)[19:].all()


def test_a_feature_that_changes_behind_its_own_code_is_checked_and_counted_again():
    lag = [1]

    @zg.feature
    def later(close):
        return close.shift(lag[0])

    for lag[0] in (1, 2, 1):
        result = zg.backtest(zg.Strategy(long="close > later", stop=0.02, max_bars=3), SIMULATED, fee=0, slippage=0)
    lag[0] = -1
    assert result.verdict().trials == 2 and result.verdict().doubled_costs_sharpe == result.verdict().sharpe
    with pytest.raises(zg.ZhugeError, match="looks ahead"):
        zg.evaluate("later", SIMULATED)


def test_the_history_that_a_function_needs_is_known():
    @zg.feature
    def slow_average(close):
        return close.rolling(720).mean()

    for rule, bar_ms, least in (("slow_average() > 0", HOUR, 720), ("vwap() > 0", 60_000, 1_440)):
        assert 10 * zg.Strategy(long=rule, stop=0.02).rules().reach(bar_ms) >= least


def test_a_family_of_outputs_is_named():
    with pytest.raises(zg.ZhugeError, match="bb_upper or bb_middle or bb_lower"):
        zg.evaluate("bbands(20)", SIMULATED)


def test_a_feature_serves_research_and_the_live_loop_alike():
    @zg.feature
    def stretch(close, period=10):
        return close / close.rolling(period).mean() - 1

    mine, built_in = (
        zg.Strategy(long=f"{rule} > 0.01", stop=0.02, max_bars=5) for rule in ("stretch(24)", "close / sma(24) - 1")
    )
    for engine in (zg.backtest, zg.replay):
        assert len(engine(mine, SIMULATED).trades) and engine(mine, SIMULATED).trades.equals(
            engine(built_in, SIMULATED).trades
        )

    @zg.feature
    def stretch(candles):  # noqa: F811
        return candles["close"] * 0

    assert (zg.evaluate("stretch", SIMULATED) == 0).all() and "stretch" in zg.features().index


@pytest.mark.parametrize(
    "leak",
    [
        lambda c: c.close.shift(-1),
        lambda c: c.close / c.close.mean(),
        lambda c: c.high == c.high.rolling(11, center=True).max(),
        lambda c: c.close.groupby(c.index.date).transform("max"),
        lambda c: c.close.rank(),
        lambda c: c.close.shift(-1) / c.close > 1.015,
        lambda c: c.close.rolling(50).mean().bfill(),
    ],
)
def test_a_feature_that_looks_ahead_is_refused_naming_the_bar(leak):
    with pytest.raises(zg.ZhugeError, match=r"peek looks ahead: its value for 2039-\d\d-\d\d \d\d:00.* \(bar \d+\)"):

        @zg.feature
        def peek(candles):
            return leak(candles)

    assert "peek" not in zg.features().index


def test_a_feature_is_checked_again_with_the_numbers_and_columns_in_use():
    @zg.feature
    def shifted(candles, by=0.0):
        return candles["mine"].shift(int(by))

    candles = SIMULATED.assign(mine=SIMULATED["close"])
    assert zg.evaluate("shifted(1) == close[1]", candles)[1:].all()
    with pytest.raises(zg.ZhugeError, match="looks ahead"):
        zg.evaluate("shifted(-1)", candles)
    with pytest.raises(zg.ZhugeError, match=r"shifted failed.*mine"):
        zg.evaluate("shifted(1)", SIMULATED)


def test_the_reference_page_lists_every_function():
    from zhuge.strategy.features import reference

    assert (real.ROOT / "docs/functions.md").read_text() == reference(zg.features().query("group != 'Yours'")), (
        "run `make build`"
    )
