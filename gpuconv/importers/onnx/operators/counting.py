"""TfIdfVectorizer, over integer tokens."""

from collections.abc import Sequence

import numpy as np

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import Ints, option
from gpuconv.importers.onnx.table import op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import FLOAT32, INT32
from gpuconv.ir.expr import Expr, all_of, choose, const, less
from gpuconv.ir.index import Index
from gpuconv.nn.movement import broadcast_to, reshape, unsqueeze
from gpuconv.nn.scatter import scatter_elements


@op("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints,
    weights: Sequence[float] = (),
) -> Value:
    if x.rank not in (1, 2):
        raise ModelError(f"it counts in a sequence or a batch of them, not in a tensor of rank {x.rank}")
    builder, rows = x.builder, unsqueeze(x, [0]) if x.rank == 1 else x
    y, seen = builder.full((rows.shape[0], max(ngram_indexes) + 1), 0, FLOAT32), 0
    for length, (start, stop) in enumerate(zip(ngram_counts, [*ngram_counts[1:], len(pool_int64s)]), 1):
        grams = np.reshape(pool_int64s[start:stop], (-1, length))
        places, seen = ngram_indexes[seen : seen + len(grams)], seen + len(grams)
        if len(grams) and min_gram_length <= length <= max_gram_length:
            counts = _occurrences(rows, builder.constant(grams, x.dtype), length, max_skip_count if length > 1 else 0)
            y = scatter_elements(y, broadcast_to(builder.constant(places, INT32), counts.shape), counts, 1, "add")
    if option("mode", mode, ["TF", "IDF", "TFIDF"]) == "IDF":
        y = ops.minimum(y, 1)
    if weights and mode != "TF":
        y *= builder.constant(weights, FLOAT32)
    return reshape(y, (*x.shape[:-1], y.shape[-1]))


def _occurrences(rows: Value, grams: Value, length: int, max_skip: int) -> Value:
    """[row, gram]: how often each gram occurs with its tokens evenly spaced."""

    def found(row: Index, gram: Index, skip: Index, start: Index) -> Expr:
        places = [start + n * (skip + 1) for n in range(length)]
        match = all_of([ops.equal(rows[row, place], grams[gram, n]) for n, place in enumerate(places)])
        return choose(less(places[-1], rows.shape[1]), match.cast(FLOAT32), const(0, FLOAT32))

    return rows.builder.reduce("add", (rows.shape[0], grams.shape[0]), (max_skip + 1, rows.shape[1]), found)
