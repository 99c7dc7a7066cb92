"""Hash-consing: equal expressions are one object, so comparing and hashing them is free."""

import threading
from typing import Any, Self
from weakref import ref


class _Entry(ref):
    __slots__ = ("key",)
    key: tuple[Any, ...]


_table: dict[tuple[Any, ...], _Entry] = {}  # a WeakValueDictionary would add a tenth to a conversion
_lock = threading.RLock()


def _forget(entry: _Entry, table: dict[tuple[Any, ...], _Entry] = _table, lock: Any = _lock) -> None:
    """The defaults outlive the module's own names at exit."""
    with lock:
        if table.get(entry.key) is entry:
            del table[entry.key]


class Interned:
    """Constructing a subclass twice from equal fields gives the same object. Subclasses define `_setup`."""

    def __new__(cls, *fields: Any) -> Self:
        key = (cls, *fields)
        if (entry := _table.get(key)) is not None and (found := entry()) is not None:
            return found
        fresh = object.__new__(cls)
        fresh._setup(*fields)
        with _lock:
            if (entry := _table.get(key)) is not None and (found := entry()) is not None:
                return found
            entry = _table[key] = _Entry(fresh, _forget)
            entry.key = key
        return fresh

    def _setup(self, *fields: Any, **_: Any) -> None:
        raise NotImplementedError
