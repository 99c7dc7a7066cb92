"""Results that are on their way."""

import concurrent.futures
import threading
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, TypeVar

T = TypeVar("T")
_PATIENCE_SECONDS = 0.001


class Future(concurrent.futures.Future[T]):
    """A standard future that can also be awaited. Work that has gone to a device cannot be cancelled."""

    def __init__(self, hurry: Callable[["Future[Any]"], None] | None = None) -> None:
        super().__init__()
        self._hurry = hurry
        self.set_running_or_notify_cancel()

    def result(self, timeout: float | None = None) -> T:
        if self._hurry and timeout is None and not self.done():
            self._hurry(self)
        return super().result(timeout)

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


class Stream:
    """Does jobs one at a time and in order: on a thread of its own, or on one that asks for a result."""

    def __init__(self, name: str) -> None:
        self._jobs: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._turn = threading.RLock()
        self._worker = concurrent.futures.ThreadPoolExecutor(1, name)

    def add(self, future: Future[T], job: Callable[[], T], *, wake: bool = True) -> Future[T]:
        """Without `wake`, the caller is about to ask for the result, which saves handing over between threads."""
        self._jobs.append((future, job))
        if wake:
            self._worker.submit(self.finish, future)
        return future

    def finish(self, last: Future[Any] | None = None) -> None:
        """Do the jobs up to that of a future, or all."""
        while last is None or not last.done():
            if last is None:
                self._turn.acquire()
            elif not self._turn.acquire(blocking=False):
                # The thread that has the turn may keep it for later jobs, long after this future is done.
                concurrent.futures.wait([last], _PATIENCE_SECONDS)
                continue
            try:
                if not any(last in (None, future) for future, _ in tuple(self._jobs)):
                    return
                (future, job), result, error = self._jobs.popleft(), None, None
                try:
                    result = job()
                except BaseException as caught:
                    error = caught
            finally:
                self._turn.release()
            # Callbacks run here, where they may use the device or wait for other futures.
            if error is None:
                future.set_result(result)
                continue
            future.set_exception(error)
            if not isinstance(error, Exception):
                raise error
