"""How a repository is named: `hf:OWNER/NAME[@REVISION][:FILE]`, or a folder."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuconv.errors import UsageError

PREFIX, CONFIG = "hf:", "config.json"
_NAME = re.compile(r"hf:((?:\w[\w.-]*/)?\w[\w.-]*)/?(?:@([^:\s]+))?(?::(.+))?", re.ASCII)


@dataclass(frozen=True)
class Name:
    repository: str
    revision: str | None
    file: str | None

    @property
    def stem(self) -> str:
        return self.repository.rpartition("/")[2]


def is_name(model: Any) -> bool:
    return isinstance(model, str | os.PathLike) and os.fspath(model).startswith(PREFIX)


def is_repository(path: Path) -> bool:
    return os.path.isfile(path / CONFIG) and not os.path.isfile(path / "model.json")


def parse_name(model: str | os.PathLike[str]) -> Name:
    text = Path(model).as_posix()  # as a path on Windows, it has had its slashes turned
    if not (match := _NAME.fullmatch(text)):
        raise UsageError(f"{text!r} is not a model's name; write it as hf:OWNER/NAME[@REVISION][:FILE]")
    return Name(*match.groups())
