"""Many architectures, tiny and seeded. The export checks itself against PyTorch, and `verify` checks the rest."""

import pytest

from gpuconv.cli import main
from tests.sources.checkpoints import SMALL, save_byte_tokenizer, seeded

TEXT = {**SMALL, "vocab_size": 258, "max_position_embeddings": 96, "pad_token_id": 1, "eos_token_id": 2}
GROUPED = {**TEXT, "num_hidden_layers": 2, "num_key_value_heads": 2, "head_dim": 8}
PICTURES = {**SMALL, "image_size": 32, "patch_size": 8}
SIDES = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in (("layers", 1), ("attention_heads", 4))}
PAIR = {**SIDES, "d_model": 32, "vocab_size": 258, "max_position_embeddings": 96, "pad_token_id": 1}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
MODELS = {
    "Qwen2ForCausalLM": GROUPED,
    "Qwen3ForCausalLM": GROUPED,
    "MistralForCausalLM": {**GROUPED, "sliding_window": 6},
    "Gemma2ForCausalLM": {**GROUPED, "sliding_window": 6},
    "Gemma3ForCausalLM": {**GROUPED, "sliding_window": 6},
    "Phi3ForCausalLM": {**TEXT, "original_max_position_embeddings": 96},
    "GPTNeoXForCausalLM": TEXT,
    "OPTForCausalLM": {**TEXT, "ffn_dim": 48, "word_embed_proj_dim": 32},
    "BloomForCausalLM": {"vocab_size": 258, "hidden_size": 32, "n_layer": 1, "n_head": 4},
    "BartForConditionalGeneration": PAIR,
    "MarianMTModel": {**PAIR, "decoder_start_token_id": 1},
    "RobertaForMaskedLM": {**TEXT, "type_vocab_size": 1},
    "MPNetModel": TEXT,
    "DebertaV2ForTokenClassification": {**TEXT, "relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
    "ModernBertForSequenceClassification": {**TEXT, "num_hidden_layers": 2, "local_attention": 8},
    "ElectraForQuestionAnswering": TEXT,
    "ResNetForImageClassification": STAGES,
    "ConvNextForImageClassification": {**STAGES, "num_stages": 2},
    "SwinForImageClassification": {"image_size": 32, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4},
    "CLIPModel": {"text_config": {**TEXT, "bos_token_id": 0}, "vision_config": PICTURES},
    "Wav2Vec2ForCTC": {**SMALL, "conv_dim": [8] * 7, "num_conv_pos_embedding_groups": 2},
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", MODELS)
def test_a_folder_is_enough(name, exports, tmp_path, monkeypatch):
    import transformers

    monkeypatch.chdir(tmp_path)
    kind, folder = getattr(transformers, name), tmp_path / name
    seeded(kind, kind.config_class(**MODELS[name]), folder)
    save_byte_tokenizer(folder)
    if "Wav2Vec2" in name:
        transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    elif "Image" in name or "CLIP" in name:
        transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)
    assert main(["verify", name, "--target", "wasm"]) == 0
