"""`gpuconv adapters`."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from gpuconv.cli.options import PATH, adapter_option, json_option
from gpuconv.cli.output import deliver, write_file
from gpuconv.cli.remote import remote_options
from gpuconv.target import format_limits


@click.command()
@json_option
@click.option(
    "--write-limits", type=PATH, metavar="FILE.yaml", help="Save the limits of --adapter, for `convert --limits`."
)
@adapter_option
@remote_options
def adapters(json_path: Path | None, write_limits: Path | None, adapter: str | None) -> None:
    """List this machine's adapters, fastest first."""
    from gpuconv.profile.measure import describe_adapter
    from gpuconv.runtime.adapters import adapters, find_adapter, missing

    chosen = find_adapter(adapter)
    if write_limits:
        write_file(write_limits, f"# {chosen}\n{format_limits(chosen.limits)}".encode())
    found = [
        {
            **describe_adapter(adapter),
            "limits": dataclasses.asdict(adapter.limits),
            "features": sorted(adapter.features),
        }
        for adapter in ([chosen] if adapter else adapters())
    ]
    deliver({"adapters": found, "missing": missing()}, json_path, _show)


def _show(report: Mapping[str, Any], out: Any) -> None:
    from gpuconv.profile.terminal import table

    listing = table(["index", "name", "kind", "target", "backend", "driver"])
    for adapter in report["adapters"]:
        listing.add_row(*(str(adapter[key]) for key in ("index", "name", "kind", "target", "backend", "driver")))
    out.print(listing)
    for reason in report["missing"].values():
        out.print(reason, style="dim")
