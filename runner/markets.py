"""Looking over a venue, and over the functions that rules can call."""

from typing import Annotated, Any

import typer

from zhuge.charts.cards import tabulated

from .inputs import settings_with_features
from .options import Json, SettingsFile
from .output import print_json, print_table

app = typer.Typer()


@app.command()
def scan(
    context: typer.Context,
    where: Annotated[str | None, typer.Argument(help="A rule that a market must meet, such as 'rsi(14) < 30'.")] = None,
    rank: Annotated[str, typer.Option(help="A rule to sort by, highest first.")] = "abs(change_24h)",
    show: Annotated[list[str] | None, typer.Option(help="A rule to add as a column; repeat for more.")] = None,
    top: Annotated[int, typer.Option(min=1)] = 20,
    ascending: Annotated[bool, typer.Option("--ascending", help="Lowest first.")] = False,
    timeframe: str = "1h",
    min_turnover: Annotated[float | None, typer.Option(help="USDT in 24 hours. Default: 5 million.")] = None,
    max_age_days: Annotated[float | None, typer.Option(help="Only markets listed this recently.")] = None,
    venue: Annotated[str | None, typer.Option(help="Default: from the settings.")] = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Filter and rank every USDT perpetual on a venue. By default, the biggest movers among the liquid ones."""
    import zhuge as zg

    source = settings_with_features(context, settings).venue
    options: dict[str, Any] = {
        name: context.params[name] for name in ("top", "ascending", "timeframe", "min_turnover", "max_age_days")
    }
    found = zg.scan(where, rank, show=show or (), venue=source.replace(name=venue or source.name), **options)
    if json:
        return print_json({"markets": found.reset_index().to_dict("records"), "skipped": found.attrs["skipped"]})
    print_table(f"{len(found)} markets on {venue or source.name}", *tabulated(found.reset_index()))
    for why in dict.fromkeys(found.attrs["skipped"].values()):
        symbols = [symbol for symbol, reason in found.attrs["skipped"].items() if reason == why]
        print(f"Left out {', '.join(symbols[:8])}{f' and {len(symbols) - 8} more' * (len(symbols) > 8)}: {why}")
    return None


@app.command()
def features(
    context: typer.Context,
    containing: Annotated[str, typer.Argument(help="Only those whose name or description holds this.")] = "",
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the manual's reference page.")] = False,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """List the functions that a rule can call."""
    from zhuge.strategy.features import features, reference

    settings_with_features(context, settings)
    table = features()
    table = table[(table["name"] + " " + table["about"]).str.contains(containing, case=False, regex=False)]
    if json:
        print_json(table.to_dict("records"))
    elif markdown:
        print(reference(table), end="")
    else:
        print_table(f"{len(table)} functions", ["function", "gives"], table[["signature", "about"]].to_numpy().tolist())
