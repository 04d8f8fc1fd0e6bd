import os
import signal
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import real
from hypothesis import given, settings
from markets import assert_same_trades, seeds, strategies, wild
from pytest import approx
from shell import ZHUGE, eventually, zhuge

import zhuge as zg
from zhuge.research.grids import changed
from zhuge.strategy.definition import find_strategy

TREND = find_strategy("trend")
GRID = {"fast": range(5, 25, 5), "slow": [40, 90], "target": [None, 0.03], "max_bars": [None, 30]}
YEAR = zg.simulated_candles(days=365)


@pytest.mark.parametrize("coins", [["BTC"], ["SOL", "1000PEPE", "XRP"]])
def test_each_row_equals_the_single_backtest_of_its_parameters(coins):
    candles = {coin: zg.with_funding(real.candles(coin), real.funding(coin)) for coin in coins}
    found = zg.sweep(TREND, candles, GRID, leverage=2, notional=1_000)
    assert found.table["fast"].tolist() == np.repeat(range(5, 25, 5), 8).tolist()
    for row, changes in enumerate(found.sets):
        single = zg.backtest(changed(TREND, changes), candles, leverage=2, notional=1_000).stats
        assert found.table.loc[row, single.index].tolist() == single.tolist()
    assert found.verdict().trials == 32


@settings(max_examples=25)
@given(strategies, seeds)
def test_a_set_leaves_nothing_behind_for_the_next(strategy, seed):
    sets = [{"stop": 0.005}, {"long": "close > 0", "max_bars": 1}, {"long": "close < 0", "short": None}, {}]
    table = zg.sweep(strategy, wild(seed), sets, workers=1).table
    single = zg.backtest(strategy, wild(seed)).stats
    np.testing.assert_array_equal(table.loc[3, single.index].to_numpy(float), single)


def test_a_dask_cluster_gives_the_same_table_and_the_same_count(monkeypatch, tmp_path):
    from distributed import Client, LocalCluster

    @zg.feature
    def rising(close, bars=3):
        return close.diff(bars) > 0

    strategy, grid = (
        TREND.replace(long=f"({TREND.long}) and rising(2)"),
        {"fast": range(3, 33), "slow": range(40, 200, 10)},
    )
    local = zg.sweep(strategy, YEAR, grid)
    count = local.verdict().trials
    monkeypatch.setenv("ZHUGE_HOME", str(tmp_path / "other"))
    cluster = LocalCluster(
        host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None, worker_dashboard_address=None
    )
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        remote = zg.sweep(strategy, YEAR, grid)
        assert any(client.run(lambda: "zhuge.research.runs" in sys.modules).values())
    pd.testing.assert_frame_equal(remote.table, local.table, check_exact=True)
    assert remote.verdict().trials == count == 480


def test_an_interrupt_is_clean_and_keeps_the_count():
    zg.simulated_candles(timeframe="5m", days=200).to_parquet("c.parquet")
    command = [ZHUGE, "sweep", "trend", "c.parquet", "-g", "fast=2:400", "-g", "slow=401:1000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: len(zg.trials()))
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130 and process.stderr.read().strip() == ""
    assert 0 < len(zg.trials()) < 399 * 600


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"fats": [1]}, "Did you mean fast"),
        ({"fast": []}, "empty"),
        ({"fast": [5, 0]}, "With {'fast': 0}.*does not accept"),
        ({"fast": [float("nan")]}, "cannot be nan"),
        ({"stop": [2]}, "Write 2% as 0.02"),
        ({"long": ["clsoe > 0"]}, "clsoe"),
        ({"max_bars": [0]}, "cannot be 0"),
        ({"fast": range(10**9)}, "zg.optimize"),
        ({"fast": range(1, 2000), "slow": range(1, 2000)}, "zg.optimize"),
        ([1, 2], "list of dicts"),
    ],
)
def test_a_bad_grid_is_refused_with_its_cause(grid, message):
    with pytest.raises(zg.ZhugeError, match=message):
        zg.sweep(TREND, YEAR, grid)


def test_optimize_is_seeded_counts_its_trials_and_stays_in_its_space():
    space = {"fast": (3, 30), "slow": range(40, 200, 20), "stop": (0.01, 0.05), "target": [None, 0.04]}
    found = zg.optimize(TREND, YEAR, space, trials=25)
    assert found.table.equals(zg.optimize(TREND, YEAR, space, trials=25).table)
    assert set(found.table["slow"]) <= set(space["slow"]) and found.table["stop"].between(0.01, 0.05).all()
    assert found.verdict().trials == len(zg.trials()) == 25
    assert found.best.stats["sharpe"] == found.top(1)["sharpe"].item()


def test_the_ledger_counts_each_distinct_strategy_once_whatever_it_is_called():
    zg.backtest(TREND, YEAR)
    zg.backtest(TREND.replace(name="other", params={"fast": 20, "slow": 50, "width": 3, "unused": 1}), YEAR, fee=0)
    zg.replay(TREND, {"renamed": YEAR[1000:5000]})
    assert len(zg.trials()) == 1
    zg.sweep(TREND, YEAR, {"fast": [10, 20, 20]})
    zg.backtest(TREND, zg.resample(YEAR, "4h"))
    assert zg.backtest(TREND, YEAR[:3000]).verdict().trials == 3
    assert zg.backtest(TREND, zg.simulated_candles(seed=1)).verdict().trials == 1
    assert zg.trials(YEAR)["changes"].tolist() == ["{}", '{"fast": 10}', "{}"]


def test_new_values_in_a_signal_column_are_a_new_trial():
    strategy = zg.Strategy(long="mine", stop=0.02)
    for every in (5, 7, 7):
        result = zg.backtest(strategy, YEAR.assign(mine=np.arange(len(YEAR)) % every == 0, unread=np.random.rand()))
    assert result.verdict().trials == 2


def test_candles_that_span_two_markets_join_their_counts():
    zg.sweep(TREND, YEAR[:2000], {"fast": [5, 6]})
    assert zg.sweep(TREND, YEAR[-2000:], {"fast": [6, 7]}).verdict().trials == 2
    assert zg.backtest(TREND, YEAR).verdict().trials == 4


def test_several_processes_write_at_once():
    code = "import sys, zhuge as zg\nc, n = zg.simulated_candles(days=20), int(sys.argv[1])\nfor i in range(40):\n"
    code += "    zg.backtest(zg.Strategy(long=f'close > sma({2 + i + 20 * n})', stop=0.02), c)"
    processes = [subprocess.Popen([sys.executable, "-c", code, str(n)]) for n in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert zhuge("trials", "--json")[0]["trials"] == len(zg.trials(YEAR)) == 80


def test_a_home_that_cannot_be_written_is_named(monkeypatch):
    monkeypatch.setenv("ZHUGE_HOME", os.devnull)
    with pytest.raises(zg.ZhugeError, match="ZHUGE_HOME"):
        zg.backtest(TREND, YEAR)


@pytest.mark.parametrize("anchored", [False, True])
def test_a_fold_trades_the_best_set_of_its_own_past(anchored):
    strategy, grid = (
        zg.Strategy(long="close > sma(n)", exit_long="close < sma(n)", stop=0.03, max_bars=48, params={"n": 5}),
        {"n": [5, 20, 80]},
    )
    walked = zg.walk_forward(strategy, YEAR, grid, folds=3, anchored=anchored)
    assert (walked.folds["train_start"] == YEAR.index[0]).tolist() == [True, anchored, anchored]
    assert ((walked.folds["test_start"] - walked.folds["train_end"]) == pd.Timedelta(hours=49)).all()
    assert walked.equity.index.equals(YEAR.index[3504:]) and walked.equity.iloc[-1] == approx(
        10_000 + walked.trades["pnl"].sum()
    )
    for fold in walked.folds.itertuples():

        def between(changes, start, end, **terms):
            gated = changed(strategy, changes).replace(long="close > sma(n) and allowed")
            return zg.backtest(gated, YEAR[:end].assign(allowed=YEAR[:end].index >= start), **terms)

        trained = [between({"n": n}, fold.train_start, fold.train_end).equity[fold.train_start :] for n in grid["n"]]
        assert fold.params == {
            "n": grid["n"][np.argmax([(r := one.pct_change().fillna(0)).mean() / r.std() for one in trained])]
        }
        tested = between(fold.params, fold.test_start, fold.test_end, cash=walked.equity[fold.test_start])
        assert_same_trades(
            walked.trades[walked.trades["entry_time"].between(fold.test_start, fold.test_end)], tested.trades
        )


def test_a_walk_forward_answers_for_every_trial_but_those_inside_its_folds():
    markets = {"BTC": YEAR, "ETH": zg.simulated_candles("ETH", days=150)}
    walked = zg.walk_forward(TREND, markets, {"fast": [5, 10, 15]})
    assert walked.verdict().trials == 1 and len(zg.trials(YEAR)) == 4
    zg.sweep(TREND, YEAR, {"fast": [5, 10]})
    assert walked.verdict().trials == 3 and np.isfinite(walked.verdict().doubled_costs_sharpe)


def test_a_second_walk_forward_answers_for_the_first_ones_search():
    chosen = zg.walk_forward(TREND, YEAR, {"fast": range(5, 15)}).folds["params"].iloc[-1]
    assert zg.walk_forward(TREND, YEAR, [chosen], train=0.1).verdict().trials == 12


def test_one_shared_close_does_not_join_two_markets_and_float32_does_not_part_one():
    other = zg.simulated_candles("ETH")
    other.iloc[23, :4] = YEAR.iloc[23, :4]
    for candles, count in ((YEAR, 3), (other, 1), (other[:24], 1)):
        zg.sweep(TREND, candles, {"fast": range(5, 5 + count)})
    assert (len(zg.trials(YEAR.astype("float32"))), len(zg.trials(other))) == (3, 1)


def test_sweeping_from_a_shell():
    YEAR.to_parquet("a.parquet")
    zg.simulated_candles("ETH").to_parquet("b.parquet")
    shown = zhuge(
        "sweep", "trend", "a.parquet", "-g", "fast=5:15:5", "-g", "stop=0.01,0.02", "--out", "t.csv", "--json"
    )
    expected = zg.sweep(TREND, YEAR, {"fast": [5, 10, 15], "stop": [0.01, 0.02]}).table
    pd.testing.assert_frame_equal(pd.DataFrame(shown["table"]), expected)
    assert shown["verdict"]["trials"] == 6 and len(Path("t.csv").read_text().splitlines()) == 7
    assert "49 sets" in zhuge("sweep", "pullback", "a.parquet")
    assert "Chosen set" in zhuge("sweep", "trend", "a.parquet", "-g", "fast=5,9", "--folds", 2)
    assert "combined" in zhuge("backtest", "trend", "a.parquet", "b.parquet")
    assert "Cannot read the grid" in zhuge("sweep", "trend", "a.parquet", "-g", "fast=a", code=2)
