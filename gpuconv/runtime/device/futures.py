"""Results that are on their way."""

import concurrent.futures
import logging
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from gpuconv.errors import DeviceError
from gpuconv.runtime.process import uninterrupted

T = TypeVar("T")
_PATIENCE_SECONDS = 0.001


class _ThisThread(threading.local):
    callbacks: deque[tuple[Callable[[Any], object], Any]] | None = None  # those that wait, while one runs


_here = _ThisThread()


class Future(concurrent.futures.Future[T]):
    """A standard future that can also be awaited. Work that has gone to a device cannot be cancelled."""

    def __init__(self, hurry: Callable[["Future[Any]"], None] | None = None) -> None:
        super().__init__()
        self._hurry = hurry
        self.set_running_or_notify_cancel()

    def result(self, timeout: float | None = None) -> T:
        with uninterrupted:  # or Ctrl-C could leave the future's own lock held
            self._do_now(timeout)
            return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        with uninterrupted:
            self._do_now(timeout)
            return super().exception(timeout)

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        super().add_done_callback(fn if self.done() else partial(_call_back, fn))

    def _do_now(self, timeout: float | None) -> None:
        """With a timeout the work is left to the stream's thread, unless this is a callback, which may hold that up."""
        if self._hurry and (timeout is None or _here.callbacks is not None) and not self.done():
            self._hurry(self)

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


class Stream:
    """Does jobs one at a time and in order: on a thread of its own, or on one that asks for a result."""

    def __init__(self, name: str) -> None:
        self._jobs: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._unfinished: set[Future[Any]] = set()
        self._turn = threading.RLock()
        self._worker = concurrent.futures.ThreadPoolExecutor(1, name)

    def add(self, future: Future[T], job: Callable[[], T], *, wake: bool = True) -> Future[T]:
        """Without `wake`, the caller is about to ask for the result, which saves handing over between threads."""
        with uninterrupted:
            self._unfinished.add(future)
            self._jobs.append((future, job))
            try:
                if wake:
                    self._worker.submit(self.finish, future)
            except RuntimeError:  # once the main thread has ended, no pool takes work
                self.finish(future)
        return future

    def finish(self, last: Future[Any] | None = None) -> None:
        """Do the jobs up to that of a future, or all."""
        while self._unfinished if last is None else last in self._unfinished:
            with uninterrupted:
                if not self._do_next(last):
                    return

    def _do_next(self, last: Future[Any] | None) -> bool:
        """Whether there may be more to do."""
        if last is None:
            self._turn.acquire()
        elif not self._turn.acquire(blocking=False):
            # The thread that has the turn may keep it for later jobs, long after this future is done.
            concurrent.futures.wait([last], _PATIENCE_SECONDS)
            return True
        try:
            if not self._jobs or (last and last not in self._unfinished):
                return False
            (future, job), result, error = self._jobs.popleft(), None, None
            try:
                result = job()
            except BaseException as caught:
                error = caught
            self._unfinished.remove(future)
        finally:
            self._turn.release()
        # Callbacks run here, outside the turn, where they may use the device or wait for other futures.
        if error is None:
            future.set_result(result)
        elif isinstance(error, Exception):
            future.set_exception(error)
        else:  # it belongs to this thread, and not to whoever asks for the result
            future.set_exception(DeviceError("the work was interrupted; start it again"))
            raise error
        return True


def _call_back(callback: Callable[[Any], object], future: Future[Any]) -> None:
    """A callback that uses the device may finish other futures. Theirs wait their turn, or the stack would grow."""
    if _here.callbacks is not None:
        _here.callbacks.append((callback, future))
        return
    waiting = _here.callbacks = deque([(callback, future)])
    try:
        while waiting:
            callback, future = waiting.popleft()
            try:
                callback(future)
            except Exception:
                logging.getLogger("concurrent.futures").exception("exception calling callback for %r", future)
    finally:
        _here.callbacks = None


def in_order(started: Iterable[Future[T]], in_flight: int) -> Iterator[T]:
    """The results, with up to that many under way. If starting one fails, those before it still come."""
    flying: deque[Future[T]] = deque()
    source, failure = iter(started), None
    while True:
        try:
            flying.append(next(source))
        except StopIteration:
            break
        except Exception as error:
            failure = error
            break
        if len(flying) >= in_flight:
            yield flying.popleft().result()
    while flying:
        yield flying.popleft().result()
    if failure:
        raise failure
