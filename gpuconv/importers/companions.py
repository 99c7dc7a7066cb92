"""Which other files a model may name."""

from pathlib import Path


def belongs_to(path: Path, folder: Path) -> bool:
    """A link may not lead out of the folder, except from a Hugging Face snapshot to that repository's blobs."""
    real, home = path.resolve(), folder.resolve()
    stores = [parent.parent / "blobs" for parent in home.parents if parent.name == "snapshots"]
    return any(real.is_relative_to(root) for root in [home, *stores])
