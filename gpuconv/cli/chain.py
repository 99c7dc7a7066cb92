"""Splits a command line into stages. click's own chaining refuses options after an argument."""

import glob
import sys
from contextlib import ExitStack

import click

from gpuconv.cli.config import apply_config
from gpuconv.cli.files import declare_chain
from gpuconv.cli.job import Job
from gpuconv.cli.remote import remote_scope


def typed_words() -> list[str]:
    """The process's arguments. Windows' shells leave wildcards to the program."""
    if sys.platform != "win32":
        return sys.argv[1:]
    return [path for word in sys.argv[1:] for path in ("*" in word and sorted(glob.glob(word))) or [word]]


def run_chain(group: click.Group, arguments: list[str]) -> None:
    if not arguments or arguments[0] not in group.commands:
        with group.make_context("gpuconv", arguments, obj=Job()) as root:
            group.invoke(root)
        return
    with ExitStack() as stack:
        root = stack.enter_context(click.Context(group, info_name="gpuconv", obj=Job(), **group.context_settings))
        # Every stage is parsed before any runs, so that a mistake at the end wastes no work.
        contexts = [command.make_context(command.name, rest, root) for command, rest in split(group, arguments)]
        apply_config(contexts)
        declare_chain(contexts, root.obj.footprint)
        root.obj.footprint.check()
        named = (name for c in contexts for name in (c.params.get("adapter"), *c.params.get("adapters", ())))
        root.obj.adapters = [name for name in named if name]
        stack.enter_context(remote_scope(root, root.obj.adapters))
        root.obj.only_runs = all(c.command.name not in ("convert", "import", "inspect") for c in contexts)
        root.obj.verifies = any(c.command.name == "verify" for c in contexts)
        root.obj.json_on_stdout = any(str(context.params.get("json_path")) == "-" for context in contexts)
        for root.obj.footprint.stage, context in enumerate(contexts):
            context.command.invoke(stack.enter_context(context))


def split(group: click.Group, arguments: list[str]) -> list[tuple[click.Command, list[str]]]:
    """A command's name starts a stage, unless it is an option's value or the first stage's own argument."""
    stages: list[tuple[click.Command, list[str]]] = [(group.commands[arguments[0]], [])]
    wants_argument = any(isinstance(parameter, click.Argument) for parameter in stages[0][0].params)
    wants_value = False
    for word in arguments[1:]:
        command, words = stages[-1]
        if wants_value:
            wants_value = False
        elif word.startswith("-"):
            wants_value = any(isinstance(p, click.Option) and not p.is_flag and word in p.opts for p in command.params)
        elif wants_argument:
            wants_argument = False
        elif word in group.commands:
            stages.append((group.commands[word], []))
            continue
        words.append(word)
    return stages
