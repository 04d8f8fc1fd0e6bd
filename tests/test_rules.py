import numpy as np
import pandas as pd
import pytest
import talib
from markets import bars, wild

import zhuge as zg
from zhuge.strategy.definition import starter_files

CANDLES = wild(0)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("close > 100 and not a or b", lambda c: (c.close > 100) & ~c.a | c.b),
        ("90 < close <= 110", lambda c: (c.close > 90) & (c.close <= 110)),
        ("close // 1 % 3 in (0, 2)", lambda c: (c.close // 1 % 3).isin([0, 2])),
        ("close // 1 % 3 not in [1]", lambda c: c.close // 1 % 3 != 1),
        ("-close[2] ** 2 / abs(open - 1000)", lambda c: -(c.close.shift(2) ** 2) / (1000 - c.open)),
        ("sma(20, of=volume)", lambda c: c.volume.rolling(20).mean()),
        ("sma(4, of=close > open)", lambda c: (c.close > c.open).rolling(4).mean()),
        ("(close > open)[70]", lambda c: (c.close > c.open).shift(70, fill_value=False)),
        ("not (close > open)[1]", lambda c: (c.close <= c.open).shift(1, fill_value=False)),
        ("atr(10)", lambda c: talib.ATR(c.high, c.low, c.close, 10)),
        ("cross_below(close, 100)", lambda c: (c.close < 100) & (c.close.shift() >= 100)),
        ("close > 0  # a comment\n  and a", lambda c: c.a),
        ("close[1000]", lambda c: c.close * np.nan),
    ],
)
def test_rules_mean_what_python_would(rule, expected):
    pd.testing.assert_series_equal(zg.evaluate(rule, CANDLES), expected(CANDLES), check_names=False)


@pytest.mark.parametrize(
    "rule", ["sma(5) > 0", "not sma(5) < 0", "sma(5) != 0", "sma(5) not in (1, 2)", "sma(5)", "not not sma(5)"]
)
def test_an_unknown_value_makes_a_condition_false(rule):
    assert zg.evaluate(f"({rule}) and True", CANDLES)[:6].tolist() == [False] * 4 + [True] * 2


def test_one_unknown_input_does_not_poison_an_average():
    candles = bars(*[100] * 6, volume=[1, 1, 0, 1, 1, 1])
    np.testing.assert_equal(zg.evaluate("sma(2, of=1 / volume)", candles).to_numpy(), [np.nan, 1, np.nan, 1, 1, 1])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("emma(5) > 0", "Did you mean ema"),
        ("clsoe > 0", "Did you mean close"),
        ("ema(fats) > 0", "Did you mean fast"),
        ("close > fats", "Did you mean fast"),
        ("rsi > 70", "rsi is a function"),
        ("ema(close, 12) > 0", r"ema\(timeperiod=30, of=close\)"),
        ("ema(5, 6, 7)", "do not fit"),
        ("ema(**close)", "do not fit"),
        ("close.__class__", "attribute access"),
        ("__import__('os')", "Unknown function"),
        ("import os", "Cannot read"),
        ("(lambda: 1)()", "lambda"),
        ("[x for x in close]", "listcomp"),
        ("close == 'a'", "cannot use 'a'"),
        ("(close > 1) & (open > 1)", "write `and`"),
        ("close[-1] > close", "future"),
        ("close[1 - fast] > close", "future"),
        ("close[0.5]", "whole number"),
        ("ema(0)", "does not accept"),
        ("ema(2.5)", "whole number"),
        ("ema(10**9)", "at most 100,000"),
        ("9 ** 9 ** 9 ** 9 > close", "power"),
        ("close ** close", "power"),
        ("1 / 0 > close", "divides by zero"),
        ("9" * 400, "too large"),
        ("close" + " + close" * 300, "limit is 2,000"),
        ("-" * 100 + "close", "nested"),
        ("(" * 900 + "close" + ")" * 900, "Cannot read"),
        ("close\0", "Cannot read"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(rule, message):
    with pytest.raises(zg.ZhugeError, match=message):
        zg.backtest(zg.Strategy(long=rule, stop=0.02, params={"fast": 3}), CANDLES)


def test_nested_functions_do_not_blow_up():
    rule = "close"
    for _ in range(25):
        rule = f"cross_above({rule}, 0.5)"
    assert not zg.evaluate(rule, CANDLES).any()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"long": "a"}, "stop is required"),
        ({"stop": 0.02}, "long rule"),
        ({"long": "a", "stop": 0}, "share of price"),
        ({"long": "a", "stop": "close > 1"}, "not a condition"),
        ({"long": "a", "stop": "2 * atr(14) + 5"}, "Divide it by close"),
        ({"long": "a", "stop": 0.02, "traget": 0.1}, "Did you mean target"),
        ({"long": "a", "stop": 0.02, "params": {"close": 1}}, "cannot name a parameter"),
        ({"long": "a", "stop": 0.02, "timeframe": "1M"}, "not a timeframe"),
        ({"long": "a", "stop": 0.02, "name": "a\nb"}, "name"),
    ],
)
def test_a_bad_strategy_is_refused_with_its_cause(fields, message):
    with pytest.raises(zg.ZhugeError, match=message):
        zg.backtest(zg.Strategy(**fields), CANDLES)


@pytest.mark.parametrize("path", starter_files(), ids=lambda path: path.stem)
def test_a_starter_trades_and_survives_its_file(path):
    strategy = zg.Strategy.load(path).replace(symbols=["ethusdt"], timeframe="4H")
    strategy.save("saved.toml")
    assert zg.Strategy.load("saved.toml") == strategy
    assert (strategy.symbols, strategy.timeframe) == (("ETH/USDT",), "4h")
    assert len(zg.backtest(strategy, zg.simulated_candles(days=200)).trades) > 10
