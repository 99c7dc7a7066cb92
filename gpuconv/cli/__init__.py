"""The command line. Commands import their work late, so that `--help` is quick."""

import atexit
import gc
from collections.abc import Sequence
from contextlib import suppress

import click

from gpuconv import __version__
from gpuconv.cli import (
    adapters,
    batch,
    compare,
    completion,
    config,
    convert,
    inspect,
    ops,
    profile,
    run,
    serve,
    stages,
    sweep,
    tune,
    verify,
)
from gpuconv.cli.chain import run_chain, typed_words
from gpuconv.cli.output import describe_failure, drop_what_cannot_be_written, prepare_streams
from gpuconv.errors import Error


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gpuconv")
def cli() -> None:
    """Compile a trained model to WebGPU kernels, then run and profile it.

    \b
    Commands chain, each working on the result of the one before:
      gpuconv convert model.onnx -o out profile --adapter nvidia
      gpuconv import model.onnx layout --limits web emit -o out profile
    """


for _command in (
    convert.convert,
    run.run,
    profile.profile,
    verify.verify,
    compare.compare,
    batch.batch,
    tune.tune,
    sweep.sweep,
    serve.serve,
    batch.merge,
    inspect.inspect,
    adapters.adapters,
    ops.ops,
    completion.completion,
    *stages.COMMANDS,
):
    cli.add_command(_command)
config.add_config_option()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    prepare_streams()
    if arguments is None:
        atexit.register(gc.freeze)  # or Python spends seconds on its way out, freeing a large graph
    try:
        return _run(list(typed_words() if arguments is None else arguments))
    except (OSError, SystemExit) as error:
        cause = error.__context__ if isinstance(error, SystemExit) else error  # rich exits at a closed pipe
        if not isinstance(cause, OSError):
            raise
        with suppress(OSError):
            _complain(describe_failure(cause))
        return 2
    finally:
        drop_what_cannot_be_written()


def _run(words: list[str]) -> int:
    if len(words) == 3 and words[0] == completion.QUERY:
        click.echo(completion.answer(cli, words[1], words[2]), nl=False)
        return 0
    try:
        run_chain(cli, words)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except Error as error:
        _complain(str(error))
        return error.exit_status
    except (KeyboardInterrupt, click.Abort):
        click.echo("interrupted", err=True)
        return 130
    except MemoryError:
        click.echo("error: this machine ran out of memory; use smaller shapes", err=True)
        return 2
    return 0


def _complain(message: str) -> None:
    from gpuconv.profile.terminal import plain

    click.echo(f"error: {plain(message)}", err=True)
