"""`gpuconv compare`."""

from pathlib import Path

import click

from gpuconv.cli.options import PATH, json_option
from gpuconv.cli.output import deliver


@click.command()
@click.argument("before", type=PATH, metavar="BEFORE.json")
@click.argument("after", type=PATH, metavar="AFTER.json")
@click.option("--max-regression", metavar="PERCENT", help="Exit with 1 if AFTER is really slower by more, as in 10%.")
@json_option
def compare(before: Path, after: Path, max_regression: str | None, json_path: Path | None) -> None:
    """Tell a real change from noise, between two reports of profile or batch."""
    from gpuconv.batch.quantities import parse_share
    from gpuconv.profile.compare import compare_reports, read_report, show_comparisons

    limit = None if max_regression is None else parse_share(max_regression, "--max-regression")
    report = compare_reports(read_report(before), read_report(after), limit)
    deliver(report, json_path, show_comparisons)
    if any(comparison["regressed"] for comparison in report["comparisons"]):
        raise click.exceptions.Exit(1)
