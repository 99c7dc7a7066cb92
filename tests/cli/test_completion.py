"""Completion, by pressing Tab in real shells."""

import os
import pty
import select
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from gpuconv.cli import cli, main
from gpuconv.cli.completion import complete

SHELLS = {
    "bash": (["bash", "--norc", "-i"], 'eval "$(gpuconv completion bash)"'),
    "zsh": (["zsh", "-f", "-i"], 'eval "$(gpuconv completion zsh)"'),
    "fish": (["fish", "--no-config", "-i"], "gpuconv completion fish | source"),
}
TYPED = {
    "conv\tmy\t--prec\tfp1\tprof\t--ada\tchr\t": "convert|my model.onnx|--precision|fp16|profile|--adapter|chromium",
    "import 'a b.onnx' --shape x=1,2 lay\t--target=wa\t": "import|a b.onnx|--shape|x=1,2|layout|--target=wasm",
    "run m --input x=pic\t --limit max_texture_s\t64": "run|m|--input|x=picture.npy|--limit|max_texture_size=64",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_a_chain(shell, tmp_path):
    for name in "my model.onnx", "picture.npy":
        (tmp_path / name).touch()
    program = tmp_path / "bin" / "gpuconv"  # it completes for real, and only records other commands
    program.parent.mkdir()
    program.write_text(
        f'#!/bin/sh\ncase $1 in __complete|completion) exec {shlex.quote(sys.executable)} -m gpuconv "$@";; esac\n'
        'IFS="|"; echo "$*" >> log\n'
    )
    program.chmod(0o755)
    environment = {
        "PATH": f"{program.parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "HOME": str(tmp_path),
        "TERM": "vt100",
    }
    command, setup = SHELLS[shell]
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    login = [sys.executable, "-c", "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"]
    with subprocess.Popen([*login, *command], cwd=tmp_path, env=environment, **streams) as process:
        os.write(keyboard, "\n".join([setup, *(f"gpuconv {line}" for line in TYPED), "exit\n"]).encode())
        screen = b""
        for _ in range(1200):
            while select.select([keyboard], [], [], 0.1)[0]:
                screen += os.read(keyboard, 4096)
            if process.poll() is not None:
                break
        process.kill()
    os.close(keyboard)
    os.close(terminal)
    assert (tmp_path / "log").read_text().splitlines() == list(TYPED.values()), screen.decode(errors="replace")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("co", ["convert", "compare", "completion"]),
        ("--v", ["--version"]),
        ("completion ", ["bash", "zsh", "fish"]),
        ("convert ", None),
        ("convert pro", None),
        ("convert profile pro", ["profile"]),
        ("convert -o profile m --ru", []),
        ("convert m profile --ru", ["--runs"]),
        ("convert m profile --no-", ["--no-roofline"]),
        ("convert m profile --all ver", ["verify"]),
        ("convert m profile --runs ", []),
        ("convert m --target ", ["webgpu", "webgl", "wasm"]),
        ("convert m --limits ", ["web", "mobile", "adapter"]),
        ("convert m --limits ./", None),
        ("convert m --tuning=", None),
        ("compare before.json ", None),
        ("merge one tw", None),
        ("ops --format tfj", ["tfjs-graph", "tfjs-layers"]),
        ("nonsense ", []),
    ],
)
def test_what_is_offered(line, words):
    """None stands for paths."""
    *before, current = line.split(" ")
    found = complete(cli, before, current)
    assert (found if found is None else list(found)) == words


def test_completing_runs_nothing_and_survives_an_open_quote(capfd):
    assert main(["__complete", "fish", "gpuconv convert missing.onnx --config missing.yaml --favor 'me"]) == 0
    assert capfd.readouterr() == ("memory\n", "")
