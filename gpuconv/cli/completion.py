"""`gpuconv completion`. click's own completion cannot follow a chain of commands.

Each script sends the line up to the cursor to `gpuconv __complete SHELL LINE`. The answer is a word a line, or else
`:files`, which leaves paths and their quoting to the shell.
"""

import dataclasses
import re

import click
from click.shell_completion import split_arg_string

from gpuconv.cli.chain import split
from gpuconv.target import TARGETS, Limits

QUERY = "__complete"
Words = dict[str, str]  # each with its description

_SCRIPTS = {
    "bash": r"""
_gpuconv() {
    local word
    COMPREPLY=()
    while IFS= read -r word; do
        case $word in
            :files) compopt -o default 2>/dev/null; return ;;
            *=) compopt -o nospace 2>/dev/null ;;
        esac
        COMPREPLY+=("$word")
    done < <("${1/#\~/$HOME}" __complete bash "${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
}
if type compopt >/dev/null 2>&1; then
    complete -F _gpuconv gpuconv
else  # the bash that macOS ships
    complete -o default -F _gpuconv gpuconv
fi
""",
    "zsh": r"""
_gpuconv() {
    local -a answer whole keys
    answer=(${(f)"$(${~words[1]} __complete zsh "${words[1,CURRENT-1]} $QIPREFIX$PREFIX" 2>/dev/null)"})
    if [[ $answer == :files ]]; then
        compset -P 1 '*='
        _files
    else
        whole=(${answer:#*=}) keys=(${(M)answer:#*=})
        _describe gpuconv whole -- keys -S ''
    fi
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _gpuconv gpuconv
""",
    "fish": r"""
function __gpuconv_has_words
    set -l line (commandline --current-process --cut-at-cursor)
    set -g __gpuconv_words (gpuconv __complete fish "$line" 2>/dev/null)
    test "$__gpuconv_words" != :files
end
complete --command gpuconv --erase
complete --command gpuconv --no-files --condition __gpuconv_has_words --arguments '$__gpuconv_words'
""",
}


@click.command()
@click.argument("shell", type=click.Choice(list(_SCRIPTS)))
def completion(shell: str) -> None:
    """Print a script that completes commands in a shell.

    \b
    Add the line for your shell to its start-up file:
      eval "$(gpuconv completion bash)"
      eval "$(gpuconv completion zsh)"
      gpuconv completion fish | source
    """
    click.echo(_SCRIPTS[shell].lstrip().encode(), nl=False)  # bytes, since Git Bash cannot take Windows' line ends


def answer(group: click.Group, shell: str, line: str) -> bytes:
    *before, current = split_arg_string(f"{line}.")  # the dot keeps an empty last word
    words = complete(group, before[1:], current[:-1])
    if words is None:
        return b":files\n"
    if shell == "bash":  # which takes what follows "=" as a word of its own
        return "".join(f"{word[current.rfind('=') + 1 :]}\n" for word in words).encode()
    separator = ":" if shell == "zsh" else "\t"
    return "".join(f"{word}{separator}{text}\n" if text else f"{word}\n" for word, text in words.items()).encode()


def complete(group: click.Group, before: list[str], current: str) -> Words | None:
    """What `current` may become, or None if it is a path."""
    commands = {name: command.get_short_help_str(70) for name, command in group.commands.items()}
    if before and before[0] not in commands:
        return {}
    stages = split(group, before) if before else []
    command, words = stages[-1] if stages else (group, [])
    options = {flag: p for p in command.params if isinstance(p, click.Option) for flag in (*p.opts, *p.secondary_opts)}
    given, waiting = 0, None
    for word in words:
        given += not waiting and not word.startswith("-")
        waiting = options[word] if not waiting and word in options and not options[word].is_flag else None
    if waiting:
        return _values(waiting, current)
    flag, equals, value = current.partition("=")
    if equals and flag in options:
        values = _values(options[flag], value)
        return values and {f"{flag}={word}": text for word, text in values.items()}
    if current.startswith("-"):
        flags = {flag: (option.help or "").partition("  [")[0] for flag, option in options.items() if not option.hidden}
        return _matching({**flags, "--help": "Show the help."}, current)

    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    left = arguments[given:] or [p for p in arguments if p.nargs < 0]
    if left and given < len(arguments) and (left[0].required or len(stages) == 1):
        return _values(left[0], current)
    return _matching(commands, current) or (_values(left[0], current) if left else {})


def _values(parameter: click.Parameter, current: str) -> Words | None:
    """As in a config, the metavar says what a value may be: lower-case words stand for themselves."""
    metavar = parameter.metavar or ""
    words = [*getattr(parameter.type, "choices", ())] or re.findall(r"(?:^|\|)([a-z][a-z0-9]*)(?=\||$)", metavar)
    if "--adapter" in parameter.opts:
        words = ["discrete", "integrated", "software", "cpu", "chromium", "remote", *TARGETS]
    elif "--limit" in parameter.opts:
        words = [f"{field.name}=" for field in dataclasses.fields(Limits)]
    found = _matching(dict.fromkeys(words, ""), current)
    is_path = isinstance(parameter.type, click.Path) or ("FILE" in metavar and ("=" in current or "=" not in metavar))
    return None if is_path and not found else found


def _matching(words: Words, current: str) -> Words:
    return {word: text for word, text in words.items() if word.startswith(current)}
