"""How a bundle's weights were quantised, for `inspect` and `verify`. No runtime reads it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Coded:
    """One tensor, by the nodes that read it. Plain floats have a `block` of 0."""

    nodes: list[str]
    shape: list[int]
    bits: int
    block: int
    bytes: int
    share: float | None = None  # of the model's error, as estimated; the file's own codes have none


@dataclass(frozen=True)
class Quantization:
    tensors: list[Coded]
    samples: str = "none"  # what calibration ran on: given, written, made up or none
    seen: list[str] = field(default_factory=list)  # a hash of each sample

    @property
    def is_ours(self) -> bool:
        """Whether the conversion rounded weights, and did not only keep the file's."""
        return any(tensor.share is not None for tensor in self.tensors)
