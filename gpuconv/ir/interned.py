"""Hash-consing: equal expressions are one object, so comparing and hashing them is free."""

import threading
from typing import Any, Self
from weakref import WeakValueDictionary

_table: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_lock = threading.RLock()


class Interned:
    """Constructing a subclass twice from equal fields gives the same object. Subclasses define `_setup`."""

    def __new__(cls, *fields: Any) -> Self:
        key = (cls, *fields)
        found = _table.get(key)
        if found is None:
            fresh = object.__new__(cls)
            fresh._setup(*fields)
            with _lock:
                found = _table.setdefault(key, fresh)
        return found

    def _setup(self, *fields: Any, **_: Any) -> None:
        raise NotImplementedError
