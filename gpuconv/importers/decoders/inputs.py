"""Binds a decoder's inputs: the tokens, the cache, and all that follows from how many there are of each."""

from collections.abc import Callable, Mapping, Sequence

from gpuconv.errors import UsageError, as_typed
from gpuconv.importers.decoders import names
from gpuconv.ir import index as ix
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import INT32, DType
from gpuconv.ir.expr import Expr, index_value, less
from gpuconv.ir.index import Index, Symbol
from gpuconv.options import Interface, Range

Dims = tuple[int | str | None, ...]
CHUNK = 512  # tokens of a prompt in one run: more would take memory and gain no speed


def bind_decoder(
    builder: Builder, declared: Mapping[str, tuple[DType, Dims | None]], interface: Interface
) -> dict[str, Value]:
    """With `interface.priming`, the step is a first one on a token of 0, for what it computes from the source."""
    context = interface.context or 0
    tokens = next((name for name in names.TOKENS if name in declared), None)
    if not tokens or not any(names.is_past(name) and not names.is_of_source(name) for name in declared):
        shown = ", ".join([*declared][:6]) + ", ..." * (len(declared) > 6)
        raise names.refusal(f"this model's inputs are {shown or 'none'}")
    dtype, dims = declared[tokens]
    if len(dims := dims or (None, None)) != 2 or any(isinstance(dim, int) and dim != 1 for dim in dims):
        raise names.refusal(f"{tokens!r} has the shape {list(dims)}, and must take one row of any length, or of 1")
    sizes = _Sizes(interface, batch=dims[0])
    new = 1 if interface.priming else sizes.of(dims[1], "new", Range(1, min(CHUNK, context)))
    if ix.low(new) != 1 or ix.high(new) > context:
        raise UsageError(f"under --context, the range of {dims[1]} must run from 1 to at most {context}")
    values = {tokens: builder.full((1, 1), 0, dtype) if interface.priming else builder.input(tokens, (1, new), dtype)}

    kept = {name: pair for name, pair in declared.items() if names.is_past(name) or name == names.ENCODED}
    for name, (dtype, dims) in kept.items():
        shape = sizes.shape(name, dims)
        unread = interface.priming and name != names.ENCODED
        values[name] = builder.full(shape, 0, dtype) if unread else builder.input(name, shape, dtype)
    if sizes.seen is None:
        rows = [dims[2] for name, (_, dims) in kept.items() if dims and len(dims) == 4 and not names.is_of_source(name)]
        if (least := min((n for n in rows if isinstance(n, int)), default=context)) < context:
            raise UsageError(f"the model's cache has room for {least} tokens; give --context {least} or less")
        if not interface.priming:
            builder.input(names.COUNTER, [sizes.count_tokens(None)], INT32)
    seen = sizes.seen or 0
    builder.require_at_most(seen + new, context, f"the context of {context} tokens is full; rewind or reset")

    for name, (dtype, dims) in declared.items():
        if name not in values:
            values[name] = _derived(builder, name, dtype, dims, seen, new, sizes.source, not interface.priming)
    return values


class _Sizes:
    def __init__(self, interface: Interface, batch: int | str | None) -> None:
        self._interface, self._batch = interface, batch
        self.seen: Index | None = None
        self.source: Index | None = None

    def of(self, dim: int | str | None, name: str, sizes: Range) -> Index:
        if isinstance(dim, int):
            return dim
        sizes = self._interface.dims.get(dim or name, sizes)
        return Symbol(dim or name, sizes.minimum, sizes.maximum, sizes.step).size

    def count_tokens(self, dim: str | None) -> Index:
        if self.seen is None:
            most = 0 if self._interface.priming else (self._interface.context or 1) - 1
            self.seen = Symbol(dim or "seen", 0, most, 1).size
        return self.seen

    def shape(self, name: str, dims: Dims | None) -> list[Index]:
        """Beside the batch, one axis may be free. Others need a size from --dim."""
        given = self._interface.dims
        if dims is None:
            raise names.refusal(f"{name!r} has no shape; give it one with --shape")
        batch = dims.index(self._batch) if isinstance(self._batch, str) and self._batch in dims else 0
        free = [axis for axis, dim in enumerate(dims) if not isinstance(dim, int) and axis != batch]
        loose = [axis for axis in free if dims[axis] not in given] if len(free) > 1 else free
        if len(loose) > 1:
            flag = as_typed(f"{dims[loose[-1]]}=N") if dims[loose[-1]] else f"and --shape to name the axes of {name}"
            raise UsageError(
                f"{name!r} has the shape {list(dims)}, of which only one axis can count tokens; add --dim {flag}"
            )
        shape = [
            1 if axis in (batch, *loose) and not isinstance(dim, int) else self.of(dim, "", Range(1, 1))
            for axis, dim in enumerate(dims)
        ]
        for axis, dim in ((axis, dims[axis]) for axis in loose):
            assert not isinstance(dim, int)
            if names.is_of_source(name):
                self.source = shape[axis] = self.source or self.of(dim, "source", self._source_range(name, axis))
            else:
                shape[axis] = self.count_tokens(dim)
        return shape

    def _source_range(self, name: str, axis: int) -> Range:
        made = self._interface.made
        shape = made.get(names.present_of(name, made) or "") or made.get(names.present_of(names.ENCODED, made) or "")
        if not shape:
            raise UsageError(f"{name!r} comes from an encoder; give that with --add-entry encode=FILE")
        return shape[axis if names.present_of(name, made) else 1]


def _derived(
    builder: Builder,
    name: str,
    dtype: DType,
    dims: Dims | None,
    seen: Index,
    new: Index,
    source: Index | None,
    cached: bool,
) -> Value:
    def filled(shape: Sequence[Index], element: Callable[[Index], Expr]) -> Value:
        rank = len(shape) if dims is None else len(dims)
        return builder.map(
            [*[1] * (rank - len(shape)), *shape][-rank:] if rank else (),
            lambda *i: element(i[-1] if i else 0).cast(dtype),
        )

    def length(free: Index | None) -> Index:
        return dims[-1] if dims and isinstance(dims[-1], int) else free or 1

    numbers = {
        names.BRANCH: int(cached),
        **dict.fromkeys(["num_logits_to_keep", "logits_to_keep"], 1),
        **dict.fromkeys(["past_sequence_length", "past_seq_len", "write_indices"], seen),
        **dict.fromkeys(["total_sequence_length", "total_seq_len", "nonpad_kv_seqlen"], seen + new),
        "seqlens_k": seen + new - 1,
    }
    if name in numbers:
        return filled([1], lambda _: index_value(numbers[name]))
    if name in ("position_ids", "decoder_position_ids", "cache_position", "input_pos"):
        return filled([1, new], lambda n: index_value(seen + n))
    if name in ("attention_mask", "decoder_attention_mask") and len(dims or "..") == 2:
        return filled([1, length(seen + new)], lambda n: less(n, seen + new))
    if name == "encoder_attention_mask":
        return filled([1, length(source)], lambda _: index_value(1))
    raise UsageError(
        f"--context makes masks and positions, but does not know the input {name!r}; if that never changes, give "
        f"--fix {as_typed(name + '=VALUE')}, or else drop --context, and use --dim and --state"
    )
