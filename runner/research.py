"""Research from a shell."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .options import Json, SettingsFile, read_settings
from .output import print_json, print_refusals, print_trades

if TYPE_CHECKING:
    import pandas as pd

    from zhuge.core.settings import Settings
    from zhuge.simulation.result import Result

app = typer.Typer()
StrategyFile = Annotated[str, typer.Argument(help="A strategy file, or a starter: trend, breakout, pullback.")]
CandleFiles = Annotated[list[str], typer.Argument(help="Candle files, one a symbol.")]
Term = Annotated[float | None, typer.Option(help="Default: from the settings.")]
Risk = Annotated[float | None, typer.Option(help="Share of equity lost at the stop.")]
Notional = Annotated[float | None, typer.Option(help="A fixed size in USDT, in place of --risk.")]


def read_markets(sources: list[str]) -> dict[str, "pd.DataFrame"]:
    from zhuge.market.files import read_candles

    stems = [Path(source).stem for source in sources]
    names = stems if len(set(stems)) == len(stems) else sources
    return {name: read_candles(source) for name, source in zip(names, sources, strict=True)}


def chosen_terms(context: typer.Context, settings: "Settings") -> dict[str, Any]:
    """The command's options over the settings."""
    names = ("cash", "fee", "slippage", "leverage", "risk", "notional")
    given = {name: context.params[name] for name in names if context.params[name] is not None}
    return dict(settings.paper) | {"leverage": settings.desk.leverage} | given


def print_result(result: "Result", json: bool, **tables: "pd.DataFrame") -> None:
    if json:
        stats = result.stats.to_dict() | {"trades": len(result.trades)}
        rows = {name: table.to_dict("records") for name, table in ({"trades": result.trades} | tables).items()}
        return print_json({"strategy": result.name, "stats": stats, "notes": result.notes, **rows})
    print(result)
    return print_trades(result.trades, last=5)


@app.command()
def backtest(
    context: typer.Context,
    strategy: StrategyFile,
    candles: CandleFiles,
    cash: Term = None,
    fee: Term = None,
    slippage: Term = None,
    leverage: Term = None,
    risk: Risk = None,
    notional: Notional = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Run a strategy over candles with no account limits. Several symbols split the cash."""
    import zhuge as zg
    from zhuge.strategy.definition import find_strategy

    terms = chosen_terms(context, read_settings(context, settings))
    print_result(zg.backtest(find_strategy(strategy), read_markets(candles), **terms), json)


@app.command()
def replay(
    context: typer.Context,
    strategy: StrategyFile,
    candles: CandleFiles,
    cash: Term = None,
    fee: Term = None,
    slippage: Term = None,
    leverage: Term = None,
    risk: Risk = None,
    notional: Notional = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Run a strategy over candles through the live loop, under the limits in the settings, on one account."""
    import zhuge as zg
    from zhuge.strategy.definition import find_strategy

    chosen = read_settings(context, settings)
    terms = ({} if notional else {"risk": chosen.desk.risk}) | chosen_terms(context, chosen)
    result = zg.replay(find_strategy(strategy), read_markets(candles), limits=chosen.risk, **terms)
    print_result(result, json, refusals=result.refusals)
    if not json:
        print_refusals(result.refusals)
