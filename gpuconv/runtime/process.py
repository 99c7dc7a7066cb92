"""Keeps drivers safe from what happens to a process: Ctrl-C, threads, a fork, and its end."""

import atexit
import os
import threading
import time
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

from gpuconv.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")
_signal = import_module("_signal")  # `signal` wraps each handler in an enum, which costs more than the call itself
_EXIT_SECONDS = 2


class _Uninterrupted:
    """`with uninterrupted:` holds Ctrl-C back until the block ends. A second one comes through at once.

    wgpu aborts the process on a buffer that was left half mapped, and cffi swallows an interrupt in a callback.
    """

    def __init__(self) -> None:
        self._depths: dict[int, int] = {}  # of the threads that are inside
        self._main, self._exiting = threading.main_thread().ident, False
        self._handler: Any = None
        self._held: tuple[int, Any] | None = None
        self._hold = self._on_interrupt  # one object, so that it can be recognised

    def __enter__(self) -> None:
        me = threading.get_ident()
        depth = self._depths.get(me, 0)
        if not depth and me == self._main and (handler := _signal.getsignal(_signal.SIGINT)) is not self._hold:
            self._handler, self._held = handler if callable(handler) else None, None
            if self._handler:
                _signal.signal(_signal.SIGINT, self._hold)
        self._depths[me] = depth + 1
        if self._exiting and not depth and me != self._main:
            del self._depths[me]
            raise SystemExit

    def __exit__(self, *_: object) -> None:
        me = threading.get_ident()
        if self._depths[me] > 1:
            self._depths[me] -= 1
            return
        del self._depths[me]
        if me == self._main and self._handler:
            _signal.signal(_signal.SIGINT, self._handler)
            if held := self._held:
                self._held = None
                self._handler(*held)

    def _on_interrupt(self, number: int, frame: Any) -> None:
        if self._main in self._depths and not self._held:
            self._held = number, frame
        else:
            self._held = None
            self._handler(number, frame)

    def at_exit(self) -> None:
        """Python ends a daemon thread wherever it is, and inside a driver that aborts the process."""
        self._exiting, end = True, time.monotonic() + _EXIT_SECONDS
        while self._depths.keys() - {self._main} and time.monotonic() < end:
            time.sleep(0.001)

    def in_child(self) -> None:
        self._main, self._depths = threading.get_ident(), {}


uninterrupted = _Uninterrupted()
_loaded: set[str] = set()
_inherited: set[str] = set()


def note_driver(target: str) -> None:
    _loaded.add(target)


def require_driver(target: str) -> None:
    """A fork copies a driver without its threads, so it would wait for them for ever."""
    if target in _inherited:
        raise UsageError(
            f"this process was forked from one that had loaded the {target} driver, which cannot work here; "
            'start it with multiprocessing.get_context("spawn")'
        )


def once(function: Callable[P, T]) -> Callable[P, T]:
    """As `functools.cache`, but threads that ask at the same time get the same result."""
    cached: Any = cache(function)
    lock = threading.RLock()

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        with lock:
            return cached(*arguments, **keywords)

    return call


def _after_fork() -> None:
    _inherited.update(_loaded)
    uninterrupted.in_child()


atexit.register(uninterrupted.at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
