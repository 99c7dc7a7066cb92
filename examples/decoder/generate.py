"""Continues a text with the file from export.py, and checks each token against transformers.

python generate.py "The best way to learn is" [MODEL] [FILE.onnx] [ADAPTER]
"""

import sys

import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer

import gpuconv

COUNT = 32


def generate(session, prompt):
    """The cache stays on the device: each run sends one token, and brings back its logits."""
    session.reset()
    tokens, new = [], prompt
    for _ in range(COUNT):
        new = [int(session.run({"tokens": np.array([new])})["logits"].argmax())]
        tokens += new
    return tokens


def main(text="The best way to learn is", name="distilbert/distilgpt2", path="decoder.onnx", adapter=None):
    tokenizer = AutoTokenizer.from_pretrained(name)
    prompt = tokenizer(text, return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    expected = model.generate(**prompt, do_sample=False, max_new_tokens=COUNT, eos_token_id=None)[0, -COUNT:].tolist()

    bundle = gpuconv.convert(path, dims={"new": (1, 64), "seen": (0, 255)}, state={"past.*": "present.*"}, limits="web")
    with gpuconv.Session(bundle, adapter=adapter) as session:
        tokens = generate(session, prompt.input_ids[0].tolist())
    print(text + tokenizer.decode(tokens))
    if tokens != expected:
        sys.exit(f"transformers continues otherwise: {tokenizer.decode(expected)}")
    print(f"\nAll {COUNT} tokens are those of transformers.")


if __name__ == "__main__":
    main(*sys.argv[1:])
