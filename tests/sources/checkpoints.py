"""Tiny seeded transformers models, each saved as a repository."""

import json
import string

import numpy as np
import onnx

from tests.graphs import parse

TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content | trim }}{{ eos_token }}\n"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4}
WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    *string.ascii_lowercase,
    *(f"##{x}" for x in string.ascii_lowercase),
]


def seeded(kind, config, folder):
    """Weights are drawn large, so that each of them shows in the output."""
    import torch

    torch.manual_seed(0)
    model = kind(config).eval()
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) * (1.5 / weight[0].numel() ** 0.5 if weight.ndim > 1 else 0.1)
    model.save_pretrained(folder)
    return model


def save_byte_tokenizer(folder):
    """256 bytes, so that a character may span several tokens, then <|start|> and <|end|>."""
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    tokenizer = Tokenizer(models.BPE({x: n for n, x in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|start|>", "<|end|>"])
    whole = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|end|>", chat_template=TEMPLATE
    )
    whole.save_pretrained(folder)


def llama(folder, **changes):
    import transformers

    config = transformers.LlamaConfig(
        **SMALL | {"max_position_embeddings": 160} | changes,
        num_key_value_heads=2,
        vocab_size=258,
        bos_token_id=256,
        eos_token_id=257,
    )
    model = seeded(transformers.LlamaForCausalLM, config, folder)
    save_byte_tokenizer(folder)
    (folder / "README.md").write_text("---\nlicense: apache-2.0\n---\n# A model\n")
    return model


def t5(folder):
    import transformers

    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4, "vocab_size": 258}
    config = transformers.T5Config(**sizes, decoder_start_token_id=256, eos_token_id=257, n_positions=128)
    save_byte_tokenizer(folder)
    model = seeded(transformers.T5ForConditionalGeneration, config, folder)
    model.generation_config.update(repetition_penalty=50.0)  # or else it would repeat one token
    model.generation_config.save_pretrained(folder)
    return model


def whisper(folder):
    import transformers

    sizes = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in (("layers", 1), ("ffn_dim", 48))}
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 1)
    config = transformers.WhisperConfig(
        **sizes, **tokens, d_model=36, vocab_size=50, max_source_positions=50, max_target_positions=16
    )
    transformers.WhisperFeatureExtractor(chunk_length=1).save_pretrained(folder)
    return seeded(transformers.WhisperForConditionalGeneration, config, folder)


def save_pooling(folder, *layers, **pooling):
    kinds = ["Transformer", "Pooling", *layers]
    modules = [
        {"path": f"{n}_{x}" if n else "", "type": f"sentence_transformers.models.{x}"} for n, x in enumerate(kinds)
    ]
    (folder / "1_Pooling").mkdir(parents=True)
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))


def embedder(folder):
    """It has vocab.txt and no tokenizer.json, as older repositories do."""
    import transformers

    config = transformers.BertConfig(**SMALL, vocab_size=len(WORDS), max_position_embeddings=64)
    model = seeded(transformers.BertModel, config, folder)
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 24}')
    save_pooling(folder, "Normalize", pooling_mode_mean_tokens=True)
    return model


def classifier(folder):
    import transformers

    config = transformers.ViTConfig(**SMALL, image_size=32, patch_size=8, num_labels=5)
    settings = {"size": {"shortest_edge": 40}, "crop_size": 32, "do_center_crop": True, "resample": 3}
    transformers.BitImageProcessorPil(**settings).save_pretrained(folder)
    return seeded(transformers.ViTForImageClassification, config, folder)


def plain_embedder(folder, file="onnx/model.onnx", opset=14):
    """A repository with an ONNX file of its own, made without PyTorch. It gives the table of the tokens' states."""
    from tokenizers import BertWordPieceTokenizer

    table = np.random.default_rng(0).standard_normal((len(WORDS), 64), np.float32)
    text = """(int64[texts, length] input_ids, int64[texts, length] attention_mask) => (float[?, ?, 64] states) {
        states = Gather(table, input_ids)
    }"""
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(parse(text, opset, table=table), folder / file, save_as_external_data=True, location="model.onnx_data")
    BertWordPieceTokenizer({word: number for number, word in enumerate(WORDS)}).save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"pad_token": {"content": "[PAD]"}, "model_max_length": 1e30}')
    (folder / "config.json").write_text('{"model_type": "bert", "max_position_embeddings": 24}')
    (folder / "README.md").write_text("---\r\ntags: [x]\r\nlicense: mit\r\n---\r\n")
    return table


def greedy(source, prompt, context=None, most=None):
    """transformers' own answer to messages or to a text, until it stops or `context` tokens have been read."""
    import torch
    import transformers

    tokenizer, config = (kind.from_pretrained(source) for kind in (transformers.AutoTokenizer, transformers.AutoConfig))
    kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    if isinstance(prompt, str):
        ids = tokenizer(prompt, return_tensors="pt").input_ids
    else:
        ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_tensors="pt").input_ids
    model = kind.from_pretrained(source, dtype=torch.float32)
    tokens = model.generate(ids, do_sample=False, max_new_tokens=most or context + 1 - ids.shape[1])[0]
    answer = tokens if config.is_encoder_decoder else tokens[ids.shape[1] :]
    return tokenizer.decode(answer, skip_special_tokens=True, clean_up_tokenization_spaces=False)
