"""Front ends that turn samples into what a speech model reads. Each is checked against transformers' own."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from gpuconv.sources.pytorch.tracing import require_close

FrontEnd = Callable[[torch.Tensor], torch.Tensor]


def front_end(extractor: Any) -> FrontEnd | None:
    """None for a kind that is not known here. The model then takes the extractor's features."""
    kinds = {"WhisperFeatureExtractor": _log_mel, "Wav2Vec2FeatureExtractor": _normalized}
    if not (make := kinds.get(type(extractor).__name__)):
        return None
    found, audio = make(extractor), torch.randn(1, extractor.sampling_rate) / 4
    expected = extractor(audio[0].numpy(), sampling_rate=extractor.sampling_rate, return_tensors="np")
    require_close(found(audio).numpy(), expected[extractor.model_input_names[0]], "its front end")
    return found


def _normalized(extractor: Any) -> FrontEnd:
    def compute(audio: torch.Tensor) -> torch.Tensor:
        centred = audio - audio.mean(-1, keepdim=True)
        return centred / (centred.square().mean(-1, keepdim=True) + 1e-7).sqrt()

    return compute if extractor.do_normalize else lambda audio: audio


def _log_mel(extractor: Any) -> FrontEnd:
    """The transform is a convolution with windowed sines, which every target runs as one matrix product."""
    size, length = extractor.n_fft, extractor.n_samples
    angles = torch.outer(torch.arange(size // 2 + 1), torch.arange(size)).double() * (2 * torch.pi / size)
    waves = (torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(size, dtype=torch.float64)).float()[:, None]
    filters = torch.from_numpy(extractor.mel_filters).float().T.contiguous()

    def compute(audio: torch.Tensor) -> torch.Tensor:
        whole = functional.pad(audio, (0, length - audio.shape[1])).reshape(-1, 1, length)
        padded = functional.pad(whole, (size // 2, size // 2), "reflect")[..., :-1]  # Whisper drops the last frame
        power = functional.conv1d(padded, waves, stride=extractor.hop_length).square()
        bands = (filters @ (power[:, : size // 2 + 1] + power[:, size // 2 + 1 :])).clamp(min=1e-10).log10()
        return (torch.maximum(bands, bands.amax((1, 2), keepdim=True) - 8) + 4) / 4

    return compute
