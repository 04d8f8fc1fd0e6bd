"""Arguments that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from zhuge.core.settings import Settings

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Simulated = Annotated[bool, typer.Option("--simulated", help="The desk on the simulated market.")]
SettingsFile = Annotated[Path | None, typer.Option("--settings", help="Default: ./settings.ini, if there is one.")]


def read_settings(context: typer.Context, path: Path | None) -> "Settings":
    """`--settings` may stand before the command or after it."""
    from zhuge.core.settings import load_settings

    return load_settings(path or context.find_root().params.get("settings"))
