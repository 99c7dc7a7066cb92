"""What a user's WGSL binds, and how host values become the bytes of its types."""

from gpuconv.wgsl.entry import Binding, Entry, reflect
from gpuconv.wgsl.fitting import is_plain, packed_bytes
from gpuconv.wgsl.overrides import override_names, with_overrides
from gpuconv.wgsl.packing import pack, unpack
from gpuconv.wgsl.types import Type
from gpuconv.wgsl.zeroing import with_zeroed_workgroup

__all__ = [
    "Binding",
    "Entry",
    "Type",
    "is_plain",
    "override_names",
    "pack",
    "packed_bytes",
    "reflect",
    "unpack",
    "with_overrides",
    "with_zeroed_workgroup",
]
