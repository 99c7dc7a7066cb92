"""`gpuconv ops`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from gpuconv.cli.options import json_option
from gpuconv.cli.output import deliver

_FORMATS = ("onnx", "tflite", "tfjs-graph", "tfjs-layers")


@click.command()
@click.option("--format", "formats", type=click.Choice(_FORMATS), multiple=True, help="List only this.  [default: all]")
@json_option
def ops(formats: tuple[str, ...], json_path: Path | None) -> None:
    """List the operators and layers that can be imported."""
    from gpuconv.importers.support import supported

    groups = {group: names for format in formats or _FORMATS for group, names in supported(format).items()}
    deliver({"operators": groups}, json_path, _show)


def _show(report: Mapping[str, Any], out: Any) -> None:
    for group, names in report["operators"].items():
        out.print(f"{group} ({len(names)})", style="bold")
        out.print(" ".join(names), end="\n\n")
