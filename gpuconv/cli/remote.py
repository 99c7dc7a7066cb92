"""The options of `--adapter remote`. They hold for all the commands of a chain, which share one browser."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import click

from gpuconv.cli.options import PATH
from gpuconv.errors import UsageError

FLAGS = ["--host", "--port", "--certificate", "--wait"]
_GIVEN = "gpuconv.remote"  # in the contexts' shared `meta`


def remote_options(command: Any) -> Any:
    options: list[dict[str, Any]] = [
        {"metavar": "ADDRESS", "help": "0.0.0.0 opens it to your network, over HTTPS.  [default: 127.0.0.1]"},
        {"type": click.IntRange(0, 65535), "help": "The port to listen on.  [default: any free one]"},
        {"type": PATH, "metavar": "FILE.pem", "help": "A certificate with its key.  [default: a self-signed one]"},
        {"type": click.IntRange(1, 86400), "metavar": "SECONDS", "help": "How long to wait for it.  [default: 300]"},
    ]
    for flag, settings in reversed(list(zip(FLAGS, options))):
        settings["help"] = f"For --adapter remote. {settings['help']}"
        command = click.option(flag, expose_value=False, callback=_note, **settings)(command)
    return command


def _note(context: click.Context, option: click.Parameter, value: Any) -> None:
    if value is None:
        return
    if context.meta.setdefault(_GIVEN, {}).setdefault(option.name, value) != value:
        raise UsageError(f"--{option.name} is given twice; one holds for all the commands of a chain")
    if option.name == "certificate" and context.obj:
        context.obj.footprint.reads(lambda: [value], "--certificate")


def remote_scope(context: click.Context, adapters: Sequence[str]) -> AbstractContextManager[None]:
    given = context.meta.get(_GIVEN, {})
    if "remote" not in (name.strip().lower() for name in adapters):
        for name in given:
            raise UsageError(f"--{name} applies to --adapter remote; add that, or drop it")
        return nullcontext()
    from gpuconv.runtime.browser.remote import Invitation, inviting

    return inviting(Invitation(**given))
