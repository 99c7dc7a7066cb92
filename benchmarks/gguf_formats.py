"""llama.cpp's formats for a Llama checkpoint: `llama-quantize` rounds the weights, and `gguf` reads them back."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np


def quantized(model: Any, formats: Sequence[str]) -> Iterator[tuple[str, int, dict[str, np.ndarray]]]:
    """For each format, the bytes of its tensors alone, and their values by transformers' names."""
    program = shutil.which("llama-quantize") or sys.exit("put llama.cpp's llama-quantize on the path")
    config, table = model.config, gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    names = {table.get_name(name, try_suffixes=[".weight"]): name for name, _ in model.named_parameters()}
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(source := Path(folder, "float.gguf"), "llama")
        writer.add_block_count(config.num_hidden_layers)
        writer.add_context_length(config.max_position_embeddings)
        writer.add_embedding_length(config.hidden_size)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count(config.num_attention_heads)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        for theirs, name in names.items():  # each row is rounded alone, so their order within a head does not matter
            writer.add_tensor(theirs, model.get_parameter(name).detach().numpy())
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        for kind in formats:
            subprocess.run([program, source, result := Path(folder, kind), kind, "1"], check=True, capture_output=True)
            tensors = gguf.GGUFReader(result).tensors
            values = {names[t.name]: np.array(gguf.dequantize(t.data, t.tensor_type)) for t in tensors}
            yield kind, sum(int(t.n_bytes) for t in tensors), values
