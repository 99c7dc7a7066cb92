"""`gpuconv ops`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from gpuconv.cli.options import json_option
from gpuconv.cli.output import deliver


@click.command()
@json_option
def ops(json_path: Path | None) -> None:
    """List the operators that can be imported."""
    from gpuconv.importers.onnx.support import supported_operators

    groups: dict[str, list[str]] = {}
    for domain, name in supported_operators():
        groups.setdefault(f"onnx {domain}".strip(), []).append(name)
    deliver({"operators": groups}, json_path, _show)


def _show(report: Mapping[str, Any], out: Any) -> None:
    for group, names in report["operators"].items():
        out.print(f"{group} ({len(names)})", style="bold")
        out.print(" ".join(names), end="\n\n")
