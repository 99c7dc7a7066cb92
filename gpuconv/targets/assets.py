"""What the plans of one bundle share, and how the IR's sizes are written into a manifest."""

from dataclasses import dataclass, field
from functools import lru_cache

from gpuconv.bundle import manifest
from gpuconv.bundle.store import Bytes, describe_blob
from gpuconv.ir import index as ix
from gpuconv.ir.index import Atom, Call, Index, Symbol


@dataclass
class Assets:
    blobs: list[manifest.Blob] = field(default_factory=list)
    data: list[Bytes] = field(default_factory=list)

    def add_blob(self, stem: str, extension: str, data: Bytes) -> int:
        blob = describe_blob(stem, extension, data)
        if blob not in self.blobs:
            self.blobs.append(blob)
            self.data.append(data)
        return self.blobs.index(blob)


@lru_cache(maxsize=1 << 12)
def encode_size(size: Index) -> manifest.Size:
    for symbol in ix.symbols(size):
        if size == symbol.size:
            return symbol.name
    terms = [
        _join("*", [*([factor] if factor != 1 or not atoms else []), *map(_atom, atoms)])
        for atoms, factor in ix.terms(size)
    ]
    return _join("+", terms) if terms else 0


def _join(op: str, parts: list[manifest.Size]) -> manifest.Size:
    return parts[0] if len(parts) == 1 else [op, *parts]


def _atom(atom: Atom) -> manifest.Size:
    if isinstance(atom, Symbol):
        return atom.name if atom.step == 1 else ["//", atom.name, atom.step]
    assert isinstance(atom, Call), f"{atom} is not a size"
    return [atom.op, encode_size(atom.a), encode_size(atom.b)]
