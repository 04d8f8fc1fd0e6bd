"""Tables, JSON and logs for the terminal."""

import json
import logging
import math
import sys
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def print_json(value: Any) -> None:
    print(json.dumps(_plain(value), indent=2))


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    cells, table = list(rows), Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, name in enumerate(header):
        numeric = all(row[place].lstrip("+-")[:1].isdigit() or row[place] in ("", "n/a") for row in cells)
        table.add_column(name, justify="right" if numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*row)
    print(f"\n{title}")
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160).print(table)


def print_trades(trades: "pd.DataFrame", last: int = 10) -> None:
    from zhuge.desk.wording import digits

    if trades.empty:
        return print("\nNo closed trades.")
    formats: dict[str, tuple[str, Any]] = {
        "exit_time": ("closed", "{:%Y-%m-%d %H:%M}".format),
        "name": ("strategy", str),
        "symbol": ("symbol", str),
        "side": ("side", str),
        "entry_price": ("entry", digits),
        "exit_price": ("exit", digits),
        "pnl": ("P&L", "{:+,.2f}".format),
        "reason": ("reason", str),
    }
    shown = {title: trades[name].tail(last).map(text) for name, (title, text) in formats.items() if name in trades}
    title = f"The last {last} of {len(trades):,} trades" if len(trades) > last else "Trades"
    return print_table(title, list(shown), zip(*shown.values(), strict=True))


def print_refusals(refusals: "pd.DataFrame") -> None:
    if refusals.empty:
        return print("\nThe gate refused nothing.")
    kinds = refusals.groupby(["action", "rule"])["message"].agg(["size", "last"]).reset_index()
    rows = [[str(cell) for cell in row] for row in kinds.itertuples(index=False)]
    return print_table("Entries that the gate refused or resized", ["action", "rule", "times", "the latest"], rows)


def print_status(report: dict[str, Any]) -> None:
    from zhuge.core.clock import format_time
    from zhuge.desk.wording import digits

    change = report["equity"] / report["first_cash"] - 1
    label = " (SIMULATED)" if report["simulated"] else ""
    print(f"Equity {report['equity']:,.2f} USDT{label}, {change:+.2%} after {report['closed_trades']:,} closed trades.")
    if report["halted"]:
        print(f"HALTED: {report['halt_reason']}. Exits still work; `zhuge resume` allows entries again.")
    if report["last_error"]:
        print(f"Last error: {report['last_error']}")
    if not report["positions"]:
        return print("No open positions.")
    numbers = ("quantity", "entry_price", "price", "stop")
    rows = [
        [p["name"], p["symbol"], p["side"], *(digits(p[name]) for name in numbers), f"{p['unrealised']:+,.2f}"]
        for p in report["positions"]
    ]
    priced = format_time(min(report["price_times"][position["symbol"]] for position in report["positions"]))
    header = ["strategy", "symbol", "side", "quantity", "entry", "price", "stop", "P&L"]
    return print_table(f"Open positions, priced at {priced} UTC", header, rows)


def start_logging(simulated: bool) -> None:
    """Lines on standard error: in UTC, or on the simulated clock and marked so."""
    stamp = "SIMULATED %(desk_time)s" if simulated else "%(asctime)s"
    formatter = logging.Formatter(
        f"{stamp} %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S", defaults={"desk_time": ""}
    )
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.getLogger("zhuge").addHandler(handler)
    logging.getLogger("zhuge").setLevel(logging.INFO)
