"""How a kernel's work is shared among workgroups and threads. The type of a tile names the algorithm."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ElementTile:
    """Each thread computes `block` neighbours along `axis`.

    It `loops` over that many of a window's first axes. The rest is unrolled, so that the neighbours share loads.
    """

    threads: int
    axis: int = 0
    block: int = 1
    loops: int = 0

    def __str__(self) -> str:
        block = f", {self.block} along axis {self.axis} each" if self.block > 1 else ""
        return f"{self.threads} threads{block}" + (f", in loops {self.loops} deep" if self.loops else "")


@dataclass(frozen=True)
class ReduceTile:
    """A workgroup takes `outputs` rows, and `slices` threads share each. Vectors run `along` the rows or across."""

    outputs: int
    slices: int
    along: bool
    unroll: int = field(default=4, compare=False)  # steps in each trip of a long row's loop
    subgroups: bool = field(default=False, compare=False)

    @property
    def shuffles(self) -> bool:
        """Whether neighbouring threads combine their values, as subgroups can."""
        return self.along and self.slices > 1

    @property
    def threads(self) -> int:
        return self.outputs * self.slices

    def __str__(self) -> str:
        return f"{self.outputs} rows × {self.slices} threads, read {'along' if self.along else 'across'} the rows"


@dataclass(frozen=True)
class GemmTile:
    """A workgroup has `down` × `across` threads, each with `rows` × `columns` results in registers.

    `slices` such teams share K and add their results at the end. Each step covers `depth` of K, which is
    `staged` through workgroup memory or else read directly. A `k_major` tile stages its left operand
    transposed, which saves registers. Padding, and adding up the slices, may fill workgroup memory up to `room`.
    """

    down: int
    across: int
    rows: int
    columns: int
    depth: int
    slices: int = 1
    staged: bool = True
    k_major: bool = False
    room: int = field(default=1 << 14, compare=False)
    half: bool = False  # multiplies in float16, and adds each step's sums in float32
    by_words: bool = field(default=False, compare=False)  # each thread unpacks one column's codes, and not four's

    @property
    def height(self) -> int:
        return self.down * self.rows

    @property
    def width(self) -> int:
        return self.across * self.columns

    @property
    def threads(self) -> int:
        return self.down * self.across * self.slices

    @property
    def staged_bytes(self) -> int:
        return 4 * self.depth * (self.height + self.width) if self.staged else 0

    @property
    def least_workgroup_bytes(self) -> int:
        """The slices add up their results at least a row at a time."""
        left = 4 * self.depth * self.height if self.staged else 0
        return max(self.staged_bytes, left + 4 * self.threads * self.columns if self.slices > 1 else 0)

    def __str__(self) -> str:
        slices = f", K in {self.slices} slices" if self.slices > 1 else ""
        direct = ", K-major" if self.k_major else "" if self.staged else ", unstaged"
        return (
            f"{self.height}×{self.width}×{self.depth}, {self.rows}×{self.columns} a thread{slices}{direct}"
            + ", in float16" * self.half
        )


@dataclass(frozen=True)
class AttentionTile:
    """A workgroup has `down` × `across` threads. Each scores `rows` queries against four keys at a step."""

    down: int
    across: int
    rows: int

    @property
    def queries(self) -> int:
        return self.down * self.rows

    @property
    def keys(self) -> int:
        return 4 * self.across

    @property
    def threads(self) -> int:
        return self.down * self.across

    def workgroup_bytes(self, depth: int, width: int) -> int:
        vectors = self.queries * (depth // 4 + 1 + self.across + 1) + self.keys * max(depth // 4 + 1, width // 4)
        return 16 * vectors + 4 * self.queries * self.across

    def registers(self, depth: int, width: int) -> int:
        """Roughly: the sums and scores of each row, a block of keys or values on its way, and the inner loop's."""
        sums = self.rows * (4 * -(-width // self.keys) + 12)
        return sums + 4 * -(-self.keys * max(depth, width) // 4 // self.threads) + 40

    def __str__(self) -> str:
        return f"{self.queries} queries × {self.keys} keys, {self.rows}×4 a thread"


@dataclass(frozen=True)
class StreamedTile(AttentionTile):
    """The head passes through workgroup memory in chunks, and each thread has `columns` vectors of the result."""

    columns: int

    def workgroup_bytes(self, depth: int, width: int) -> int:
        return 16 * (
            self.rows * max(4, self.across // 4) * self.down + max(16, self.across * self.columns) * self.across
        )

    def registers(self, depth: int, width: int) -> int:
        ahead = -(-4 * self.queries // self.threads) + -(-4 * self.keys // self.threads) + self.columns
        return self.rows * (4 * self.columns + 6) + 4 * ahead + 36

    def __str__(self) -> str:
        return f"{super().__str__()}, streamed, {4 * self.across * self.columns} wide"


@dataclass(frozen=True)
class DotTile:
    """As a `GemmTile`, for int8 dot products, with 32 of K at each step."""

    down: int
    across: int
    rows: int
    columns: int
    rounded: bool  # the rows are in blocks with scales, and not the model's own bytes
    words: int = 8  # of a step, in each trip of an inner loop. A driver that emulates dots unpacks all of those at once

    @property
    def height(self) -> int:
        return self.down * self.rows

    @property
    def width(self) -> int:
        return self.across * self.columns

    @property
    def threads(self) -> int:
        return self.down * self.across

    @property
    def workgroup_bytes(self) -> int:
        return 48 * self.height + 40 * self.width

    def __str__(self) -> str:
        return f"{self.height}×{self.width}×32, {self.rows}×{self.columns} a thread, int8 dot products"


@dataclass(frozen=True)
class MatrixTile:
    """A workgroup has `down` × `across` subgroups of 32 threads, each with `rows` × `columns` matrices of 16 × 16."""

    down: int
    across: int
    rows: int
    columns: int
    depth: int

    @property
    def height(self) -> int:
        return 16 * self.down * self.rows

    @property
    def width(self) -> int:
        return 16 * self.across * self.columns

    @property
    def threads(self) -> int:
        return 32 * self.down * self.across

    @property
    def workgroup_bytes(self) -> int:
        operands = self.height * (self.depth + 8) + self.depth * (self.width + 8)
        return max(2 * operands, 64 * self.down * (self.width + 8))

    def __str__(self) -> str:
        return f"{self.height}×{self.width}×{self.depth}, {self.down}×{self.across} subgroups, matrix units"


@dataclass(frozen=True)
class MatrixAttentionTile:
    queries: int
    keys: int

    @property
    def threads(self) -> int:
        return 2 * self.queries

    def workgroup_bytes(self, depth: int, width: int) -> int:
        return 2 * max(self.keys, self.queries) * (max(depth, width) + 8) + self.queries * (6 * self.keys + 32)

    def __str__(self) -> str:
        return f"{self.queries} queries × {self.keys} keys, matrix units"


@dataclass(frozen=True)
class VectorTile:
    """Matrix × vector: `slices` threads share K, `run` steps at a time, for each of `across` sets of `columns` vectors.

    Neighbouring threads lie `along` K or else across it, as the weights do.
    """

    across: int
    slices: int
    columns: int
    run: int
    along: bool
    subgroups: bool = field(default=False, compare=False)

    @property
    def shuffles(self) -> bool:
        return self.along or self.across <= 4

    @property
    def threads(self) -> int:
        return self.across * self.slices

    def __str__(self) -> str:
        return f"matrix × vector, {4 * self.across * self.columns} columns, K in {self.slices} slices of {self.run}"


@dataclass(frozen=True)
class KeysTile:
    """A workgroup takes a key for each thread, for `queries` of each of the `heads` along `axis` that share them."""

    threads: int
    axis: int
    heads: int
    queries: int

    @property
    def rows(self) -> int:
        return self.heads * self.queries

    def across(self, width: int) -> int:
        """The threads that share a row of values."""
        return min(1 << (-(-width // 4) - 1).bit_length(), self.threads)

    def workgroup_bytes(self, depth: int, width: int) -> int:
        row = max(-(-depth // 4), self.threads * (self.across(width) < self.threads))
        return 16 * (self.rows * row + -(-self.rows // 4) * (self.threads + self.threads // 8))

    def __str__(self) -> str:
        return f"{self.heads} heads × {self.queries} queries × {self.threads} keys"


@dataclass(frozen=True)
class TexelTile:
    """WebGL has no choice: each fragment computes one texel."""

    def __str__(self) -> str:
        return "one texel a fragment"


@dataclass(frozen=True)
class LoopTile:
    """WASM's loops pick their own register blocks."""

    def __str__(self) -> str:
        return "SIMD loops"


Tile = (
    ElementTile
    | ReduceTile
    | GemmTile
    | AttentionTile
    | VectorTile
    | KeysTile
    | DotTile
    | MatrixTile
    | MatrixAttentionTile
    | TexelTile
    | LoopTile
)


@dataclass(frozen=True)
class Choice:
    """How to run a kernel: its tile, and for a product the number of parts that K is split into first."""

    tile: Tile
    parts: int = 1
