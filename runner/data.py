"""Commands that fill the store of market data and show what is in it."""

from pathlib import Path
from typing import Annotated, Any

import typer

from zhuge.core.errors import concerning

from .options import Json, SettingsFile, read_settings
from .output import print_json, print_table

app = typer.Typer(name="data", help="Download, import and list market data.", no_args_is_help=True)


@app.command()
def download(
    context: typer.Context,
    symbols: Annotated[list[str], typer.Argument(help="Such as BTC/USDT or ethusdt.")],
    timeframe: Annotated[str, typer.Option("--timeframe", "-t")] = "1h",
    start: Annotated[str | None, typer.Option(help="As 2024-01-31. Default: the oldest stored, or a year ago.")] = None,
    end: Annotated[str, typer.Option(help="Not included.")] = "now",
    venue: Annotated[str | None, typer.Option(help="Default: the one in the settings.")] = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Fetch the candles, funding and open interest that the store lacks. Run it again to resume."""
    from zhuge.core.settings import VenueSettings
    from zhuge.market.download import load_candles
    from zhuge.market.store import Store, inventory

    usual = read_settings(context, settings).venue
    chosen = VenueSettings.model_validate({"name": venue or usual.name, "url": usual.url})
    names = list(load_candles(symbols, timeframe, start, end, venue=chosen, imported=False))
    _show(inventory(Store(chosen.name), names), json)


@app.command("import")
def import_file(
    context: typer.Context,
    file: Path,
    symbol: Annotated[str, typer.Option(help="The name to keep the candles under.")],
    timeframe: Annotated[str | None, typer.Option("--timeframe", "-t", help="Default: what the rows show.")] = None,
    tz: Annotated[str | None, typer.Option(help="The zone of times that name none. Default: UTC.")] = None,
    dayfirst: Annotated[bool | None, typer.Option("--dayfirst/--monthfirst", help="How to read 01/02/2024.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark, where the file does not show it.")] = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Keep a file of candles in the store, apart from any venue's."""
    from zhuge.core.instruments import market_name
    from zhuge.market.files import read_candles
    from zhuge.market.store import IMPORTED, Store, import_candles, inventory

    read_settings(context, settings)
    name, candles = market_name(symbol), read_candles(file, tz=tz, dayfirst=dayfirst, decimal=decimal)
    with concerning(file):
        import_candles(candles, name, timeframe)
    _show(inventory(Store(IMPORTED), [name]), json)


@app.command("list")
def list_stored(context: typer.Context, settings: SettingsFile = None, json: Json = False) -> None:
    """Show what is stored: ranges, gaps, and how far funding and open interest reach."""
    from zhuge.market.store import SOURCES, Store, inventory

    read_settings(context, settings)
    _show([row for source in SOURCES for row in inventory(Store(source))], json)


def _show(rows: list[dict[str, Any]], json: bool) -> None:
    def reach(row: dict[str, Any], name: str) -> str:
        first, last = row[f"{name}_first"], row[f"{name}_last"]
        return f"{first:%Y-%m-%d} to {last:%Y-%m-%d}" if first else "none"

    if json:
        return print_json(rows)
    if not rows:
        return print("Nothing is stored. Try `zhuge data download BTC/USDT` or `zhuge data import FILE --symbol BTC`.")
    cells = [
        [
            *(row[name] for name in ("source", "symbol", "timeframe")),
            *(f"{row[name]:%Y-%m-%d %H:%M}" for name in ("first", "last")),
            *(f"{row[name]:,}" for name in ("bars", "gaps", "missing_bars")),
            *(reach(row, name) for name in ("funding", "open_interest")),
        ]
        for row in rows
    ]
    header = ["source", "symbol", "bar", "first", "last", "bars", "gaps", "missing", "funding", "open interest"]
    return print_table("Stored, in UTC", header, cells)
