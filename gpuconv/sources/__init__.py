"""Turns what a user names into a file that an importer reads, with the options that it implies."""

import dataclasses
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Origin
from gpuconv.errors import ModelError, UsageError
from gpuconv.options import ShapeSpec
from gpuconv.sources import programs
from gpuconv.sources.defaults import Defaults
from gpuconv.sources.names import is_name, is_repository, parse_name

if TYPE_CHECKING:
    from gpuconv.sources.text import TextFiles

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Source:
    model: Any  # a path, or an onnx.ModelProto
    defaults: Defaults = field(default_factory=Defaults)
    origin: Origin | None = None
    text: "TextFiles | None" = None
    pytorch: Callable[[Mapping[str, np.ndarray]], Arrays] | None = None  # runs what `model` was exported from

    def finish(self, bundle: Bundle) -> Bundle:
        """Add what the compiler knows nothing of."""
        bundle = Bundle(dataclasses.replace(bundle.manifest, origin=self.origin), bundle.blobs)
        return self.text.added_to(bundle) if self.text else bundle


@contextmanager
def opened(model: Any, example_inputs: Any, shapes: Mapping[str, ShapeSpec]) -> Iterator[Source]:
    """As `find_source`, but it also takes a PyTorch module, whose export lasts only this long."""
    torch = sys.modules.get("torch")
    if torch and isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            yield Source(*programs.from_memory(model, example_inputs, shapes, Path(folder)))
    elif example_inputs is not None:
        raise UsageError("example_inputs is for a PyTorch module; drop it")
    else:
        yield find_source(model)


def find_source(model: Any, say: Callable[[str], None] = lambda _: None) -> Source:
    """`say` hears of work that takes long."""
    if not isinstance(model, str | os.PathLike):
        return Source(model)
    if is_name(model) or is_repository(Path(model)):
        return _from_repository(model, say)
    if programs.is_program(path := Path(model)):
        return Source(*programs.from_file(path, say), pytorch=lambda inputs: programs.run(path, inputs))
    return Source(path)


def _from_repository(model: str | os.PathLike[str], say: Callable[[str], None]) -> Source:
    from gpuconv.sources.configs import choose_defaults
    from gpuconv.sources.graphs import find_graphs
    from gpuconv.sources.repository import HubRepository, Repository
    from gpuconv.sources.text import text_files

    name = parse_name(model) if is_name(model) else None
    repository = HubRepository(name) if name else Repository(Path(model))
    origin = Origin(repository.name, repository.revision, repository.license)
    try:
        graphs = find_graphs(repository, name.file if name else None, say)
        return Source(graphs.model, choose_defaults(graphs), origin, text_files(graphs))
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        raise ModelError(
            f"a config of {repository.label} lacks a setting, or has one of the wrong kind ({error}); mend it, "
            "or give the path of the model's own file"
        ) from error
