"""`gpuconv adapters`."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from gpuconv.cli.options import json_option
from gpuconv.cli.output import deliver


@click.command()
@json_option
def adapters(json_path: Path | None) -> None:
    """List this machine's adapters, fastest first."""
    from gpuconv.profile.measure import describe_adapter
    from gpuconv.runtime.adapters import adapters, find_adapter

    find_adapter()  # says how to get one, if there is none
    found = [
        {
            **describe_adapter(adapter),
            "limits": dataclasses.asdict(adapter.limits),
            "features": sorted(adapter.features),
        }
        for adapter in adapters()
    ]
    deliver({"adapters": found}, json_path, _show)


def _show(report: Mapping[str, Any], out: Any) -> None:
    from gpuconv.profile.terminal import table

    listing = table(["index", "name", "kind", "backend", "driver"])
    for adapter in report["adapters"]:
        listing.add_row(*(str(adapter[key]) for key in ("index", "name", "kind", "backend", "driver")))
    out.print(listing)
