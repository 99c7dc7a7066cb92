"""`import`, `layout` and `emit`: the three parts of `convert`, to be chained."""

from pathlib import Path
from typing import Any

import click

from gpuconv.cli.convert import save
from gpuconv.cli.job import Job
from gpuconv.cli.options import PATH, folder_option, model_options, target_options


@click.command("import")
@click.argument("model", type=PATH)
@model_options
@click.pass_obj
def import_(job: Job, model: Path, **options: Any) -> None:
    """Read a model and simplify it (first stage)."""
    nodes = job.read(model, options).graph.nodes
    click.echo(f"imported {model}: {sum(bool(node.operands) for node in nodes)} operations", err=job.json_on_stdout)


@click.command()
@target_options
@click.pass_obj
def layout(job: Job, **options: Any) -> None:
    """Lay out, fuse and tile for a device (second stage)."""
    for destination, [(_, schedule), *_] in job.lay_out(None, options).targets:
        click.echo(f"laid out {len(schedule.kernels)} kernels for {destination.target}", err=job.json_on_stdout)


@click.command()
@folder_option
@click.pass_obj
def emit(job: Job, folder: Path | None) -> None:
    """Write the kernels and the bundle (third stage)."""
    save(job, job.emit(None, {}), folder)


COMMANDS = (import_, layout, emit)
