"""A model's repository: on Hugging Face, or a local folder that is laid out like one."""

import json
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from glob import escape
from pathlib import Path
from typing import Any

import yaml

from gpuconv.errors import ModelError, UsageError
from gpuconv.sources.cache import digest
from gpuconv.sources.names import CONFIG, PREFIX, Name
from gpuconv.text import decode


class Repository:
    """A local folder. `label` is what the user calls it, and `name` what a bundle records."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.label = folder, str(folder)
        self.name, self.revision = Path(os.path.realpath(folder)).name, ""
        paths = (path for pattern in ("*", "*/*") for path in folder.glob(pattern) if path.is_file())
        self.files = sorted(path.relative_to(folder).as_posix() for path in paths)

    def fetch(self, names: Collection[str]) -> None:
        """Make sure that these files are in `folder`."""

    def identity(self, names: Collection[str]) -> list[str]:
        """What changes whenever one of these files does."""
        return [f"{name} {digest(self.folder / name)}" for name in sorted(names)]

    def path(self, name: str) -> Path:
        if not os.path.isfile(self.folder / name):
            self.fetch([name])
        return self.folder / name

    def read(self, name: str) -> Any:
        """A JSON file's contents, or nothing if there is no such file."""
        return read_json(self.path(name)) if name in self.files else {}

    @property
    def license(self) -> str:
        """From the head of the model card."""
        card = decode(self.path("README.md").read_bytes()) if "README.md" in self.files else ""
        head = re.match(r"\s*---\s*\n(.*?)\n---", card, re.DOTALL)
        with suppress(yaml.YAMLError, AttributeError, RecursionError):
            about = yaml.load(head[1] if head else "", yaml.BaseLoader)
            found = about.get("license_name") or about.get("license")
            return ", ".join(each for each in (found if isinstance(found, list) else [found]) if isinstance(each, str))
        return ""


class HubRepository(Repository):
    """One commit, in huggingface_hub's cache. Files are downloaded only as they are needed."""

    def __init__(self, name: Name) -> None:
        try:
            import huggingface_hub
        except ImportError:
            raise UsageError(f"{PREFIX} needs huggingface_hub; run `pip install 'gpuconv[hub]'`") from None
        self.name, self.label, self.revision = name.repository, PREFIX + name.repository, name.revision or "main"
        self.folder = self._download([CONFIG, "README.md"])
        self.revision = self.folder.name
        with self._explained():
            try:
                tree = huggingface_hub.get_cached_repo_tree(self.name, revision=self.revision)
                self.files = sorted(file.path for file in tree)
            except huggingface_hub.errors.CachedRepoTreeNotFoundError:  # offline, in a cache that another tool filled
                self.files = Repository(self.folder).files

    def fetch(self, names: Collection[str]) -> None:
        if missing := [name for name in names if not os.path.isfile(self.folder / name)]:
            self._download(missing, is_shown=not all(name.endswith(".json") for name in missing))

    def identity(self, names: Collection[str]) -> list[str]:
        return [self.revision]

    def _download(self, names: list[str], *, is_shown: bool = False) -> Path:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import disable_progress_bars

        with self._explained(), nullcontext() if is_shown and sys.stderr.isatty() else disable_progress_bars():
            return Path(snapshot_download(self.name, revision=self.revision, allow_patterns=list(map(escape, names))))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # those of the network have no common base with the library's own
            raise ModelError(self._explain(error)) from None

    def _explain(self, error: BaseException) -> str:
        from huggingface_hub import errors, is_offline_mode

        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error
        status = cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else None
        if isinstance(cause, errors.GatedRepoError):
            return f"{self.label} is gated; accept its terms on its page at Hugging Face, then run `hf auth login`"
        if isinstance(cause, errors.RevisionNotFoundError):
            return f"{self.label} has no revision {self.revision!r}; give a branch, a tag or a commit after the @"
        if isinstance(cause, errors.HFValidationError) or status in (401, 403, 404):
            whole = self.label + f"@{self.revision}" * (self.revision != "main")
            return f"{whole} does not exist, or is private; check the name, or run `hf auth login`"
        if is_offline_mode():
            return f"{self.label} is not in the cache, or not all of it is; unset HF_HUB_OFFLINE to download it"
        reason = f"HTTP {status}" if status else " ".join(str(cause).split())[:160] or type(cause).__name__
        if isinstance(error, errors.LocalEntryNotFoundError):
            return f"cannot reach Hugging Face ({reason}), and {self.label} is not in the cache; check the network"
        return f"the download of {self.label} was cut short ({reason}); run the command again"


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON ({error}); mend it, or download it again") from None
