"""Every failure that a user can cause."""

import shlex
import subprocess
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Self


class Error(Exception):
    """A failure whose message names the cause and the fix."""

    exit_status = 2

    def reworded(self, message: str) -> Self:
        """The same failure, with all that it carries."""
        error = type(self)(message)
        vars(error).update(vars(self))
        return error


class UsageError(Error):
    """An option is malformed, or does not fit the model."""


class ModelError(Error):
    """A model file is unreadable or invalid."""


class UnsupportedError(ModelError):
    """A valid model needs something that gpuconv cannot compile."""

    input_to_fix: str | None = None  # an input whose value, if it were known, would let the conversion go on


class LimitError(Error):
    """No plan fits the device's limits."""


class BundleError(Error):
    """A bundle cannot be read or written."""


class InputError(Error):
    """The data given to a run does not fit the model."""


class DeviceError(Error):
    """There is no usable adapter, or the device failed."""

    exit_status = 3


class OutOfMemoryError(DeviceError):
    """The device's memory, or its budget, is spent."""


def choices(name: str, known: Iterable[str], most: int = 8) -> str:
    """Say what could have been typed instead of `name`."""
    known = list(known)
    if not known:
        return "there are none"
    if len(known) > most and (close := get_close_matches(name, known, n=3, cutoff=0.4)):
        return f"the nearest are {', '.join(map(repr, close))}"
    return f"choose from {', '.join(map(repr, known[:most]))}{', ...' if len(known) > most else ''}"


def as_typed(*words: str) -> str:
    """Words of a command, quoted for this system's shell."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
