"""How long work reports on itself. The command line draws it; the library stays silent."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, int, int | None], None]  # what is being done, how much is done, and of how much


def quiet(stage: str, done: int, total: int | None) -> None:
    """Report nothing."""
