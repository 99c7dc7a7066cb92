"""The format on disk: a manifest, and the files of kernels and weights that it names by their hash."""

from gpuconv.bundle.store import Bundle, load

__all__ = ["Bundle", "load"]
