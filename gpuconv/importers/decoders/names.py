"""What exporters call the inputs and outputs of a decoder."""

from collections.abc import Collection

from gpuconv.errors import UsageError

TOKENS = ("input_ids", "decoder_input_ids", "tokens")
LOGITS = "logits"
BRANCH = "use_cache_branch"  # a merged decoder has a side for its first step, and one for the others
ENCODED = "encoder_hidden_states"
COUNTER = "past_tokens"  # the state that is added to count tokens, where no cache grows
_LENGTHS = ("past_sequence_length", "past_seq_len")


def is_past(name: str) -> bool:
    return name.startswith("past") and name not in _LENGTHS


def is_of_source(name: str) -> bool:
    """Whether it holds what an encoder made of its input, and so stays as it is while tokens are added."""
    return name == ENCODED or (is_past(name) and ("encoder" in name or "cross" in name))


def is_by_token(name: str) -> bool:
    """Keys and values are, but not the state of a recurrent or a convolutional layer."""
    return any(word in name.replace("key_values", "") for word in ("key", "value"))


def present_of(name: str, outputs: Collection[str]) -> str | None:
    options = name.replace("past_key_values", "present", 1), name.replace("past", "present", 1)
    return next((o for o in ((name, "last_hidden_state") if name == ENCODED else options) if o in outputs), None)


def refusal(problem: str) -> UsageError:
    return UsageError(
        f"--context looks for a decoder with the input {TOKENS[0]}, inputs past_key_values.* that match outputs "
        f"present.*, and the output {LOGITS}, but {problem}.\n"
        "For other names, drop --context, give each free axis a --dim, and pair the cache with --state INPUT=OUTPUT"
    )
