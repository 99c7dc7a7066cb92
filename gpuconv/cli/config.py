"""Config keys, derived from the commands' own options, and `--config`."""

import os
import re
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from gpuconv.cli import remote
from gpuconv.cli.convert import convert
from gpuconv.cli.options import PATH
from gpuconv.cli.profile import profile
from gpuconv.cli.verify import verify
from gpuconv.errors import UsageError
from gpuconv.target import TARGETS

if TYPE_CHECKING:
    from gpuconv.batch.config import Config, Settings
    from gpuconv.batch.keys import Key, Keys

COMMANDS = (convert, profile, verify)
_WITHOUT_KEYS = {
    "convert": ["--config"],
    "profile": ["--config", "--threads", "--param", *remote.FLAGS],
    "verify": ["--config", "--bundle", "--repro", "--json", "--gate", *remote.FLAGS],
}
_CONFIG = "gpuconv.config"  # in the contexts' shared `meta`


@cache
def config_keys() -> "Keys":
    options: dict[str, dict[str, click.Option]] = {}
    for command in COMMANDS:
        for option in _options(command):
            options.setdefault(_flag(option), {})[command.name or ""] = option
    return {key.name: key for key in (_key(flag, users) for flag, users in options.items())}


def _options(command: click.Command) -> list[click.Option]:
    return [
        p for p in command.params if isinstance(p, click.Option) and _flag(p) not in _WITHOUT_KEYS[command.name or ""]
    ]


def _flag(option: click.Option) -> str:
    return max(option.opts, key=len)


def _key(flag: str, users: dict[str, click.Option]) -> "Key":
    """The metavar says what a value may be: lower-case words stand for themselves, as in web|mobile|FILE."""
    from gpuconv.batch.keys import Key

    option = max(users.values(), key=lambda option: option.multiple)
    word, metavar = flag[2:].replace("-", "_"), option.metavar or ""
    kinds = list(TARGETS) if flag == "--target" else list(getattr(option.type, "choices", ())) or metavar.split("|")
    words = tuple(kind for kind in kinds if re.fullmatch("[a-z][a-z0-9]*", kind))
    is_path = isinstance(option.type, click.Path) or metavar.endswith("=FILE")
    return Key(
        name=f"{word}s" if all(user.name == f"{word}s" for user in users.values()) else word,
        flag=flag,
        form="switch" if option.is_flag else "pairs" if "=" in metavar else "many" if option.multiple else "one",
        commands=tuple(users),
        help=option.help or "",
        off_flag=next(iter(option.secondary_opts), None),
        words=words,
        only_words=len(words) == len(kinds),
        path="always" if (is_path and not words) or "FOLDER" in kinds else "maybe" if "FILE" in metavar else "never",
        commas="," in metavar,
        number={"integer": "integer", "float": "number"}.get(option.type.name.split()[0]),
        check=partial(_check, word, option),
    )


def _check(name: str, option: click.Option, text: str) -> None:
    try:
        option.type.convert(text, None, None)
    except click.BadParameter as error:
        raise UsageError(f"{name} cannot be {text!r}: {error.message}") from None


def add_config_option() -> None:
    text = "Take options from a YAML config. Flags win."
    for command in COMMANDS:
        settings: dict[str, Any] = {"is_eager": True, "expose_value": False, "callback": _load, "help": text}
        command.params.append(click.Option(["--config"], type=PATH, metavar="FILE.yaml", **settings))


def _load(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path:
        from gpuconv.batch.config import Config

        config = Config(path, config_keys())
        context.obj.footprint.reads(lambda: [path], "--config")
        if context.meta.setdefault(_CONFIG, config).document.path != path:
            raise UsageError("--config is given twice; one holds for all the commands of a chain")
        if len(config.models) == 1:
            context.default_map = {"model": config.models[0].path}


def apply_config(contexts: Sequence[click.Context]) -> None:
    """Fill in the options that no flag has set. Those of the conversion go to the first command alone."""
    config: Config | None = contexts[0].meta.get(_CONFIG)
    if not config:
        return
    from gpuconv.batch.gates import on_measures
    from gpuconv.bundle.store import is_bundle

    first = contexts[0]
    argument = "model" if "model" in first.params else "source"
    first.params[argument], settings = _choose_model(config, first.params.get(argument), contexts)
    converts = not (first.params[argument] and is_bundle(first.params[argument]))
    keys = {key.flag: key for key in config_keys().values()}
    for context in contexts:
        for option in _options(context.command) if context.command in COMMANDS else ():
            key = keys[_flag(option)]
            is_late = "convert" in key.commands and key.name != "adapter" and not (context is first and converts)
            is_overruled = key.name == "adapter" and any(_is_flagged(other, key) for other in contexts)
            if key.name in settings and not is_late and not is_overruled:
                _fill(context, option, key, settings[key.name])
    gates = settings.get("gates", {})
    for context in (context for context in contexts if context.command is verify):
        context.params["gates"] = on_measures(gates) | context.params["gates"]
        if "max_error" in gates and not _is_flagged(context, config_keys()["tolerance"]):
            context.params["tolerance"] = gates["max_error"]


def _is_flagged(context: click.Context, key: "Key") -> bool:
    names = (option.name or "" for option in context.command.params if key.flag in option.opts)
    return any(context.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in names)


def _fill(context: click.Context, option: click.Option, key: "Key", value: Any) -> None:
    name = option.name or ""
    if key.form == "pairs":
        context.params[name] = {**value, **context.params[name]}
    elif key.form == "switch" and not _is_flagged(context, key):
        context.params[name] = value
    elif not _is_flagged(context, key) and (values := key.values(value)):
        context.params[name] = option.process_value(context, values if option.multiple else values[0])


def _choose_model(
    config: "Config", given: Path | None, contexts: Sequence[click.Context]
) -> tuple[Path | None, "Settings"]:
    """The entry with the given path or name, or the only one, or else the defaults."""
    from gpuconv.batch.config import folder_name, overlay, with_name

    named = [m for m in config.models if given and Path(m.name) == given and not os.path.isfile(given)]
    same = [m for m in config.models if given and os.path.realpath(m.path) == os.path.realpath(given)]
    if not given and len(config.models) > 1:
        raise UsageError(f"{config.document.path} lists {len(config.models)} models; give the path or name of one")
    model = next(iter(same or named or (config.models if len(config.models) == 1 else [])), None)
    path = model.path if model and (not given or (model in named and not os.path.exists(given))) else given
    settings = model.settings if model else config.defaults
    for text, axis in settings.get("matrix", {}).items():
        key = config_keys()[next(iter(axis[0]))]
        if len(axis) > 1 and not any(_is_flagged(context, key) for context in contexts):
            click.echo(f"note: {text} takes the first value of its matrix; {key.flag} picks another", err=True)
        settings = overlay(settings, axis[0])
    return path, with_name(settings, folder_name(model.name if model else path.stem if path else "model"))
